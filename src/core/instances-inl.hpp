// The library's entry points, one line for each `Operation`. Only plan.cpp includes this.

template struct Primitive<GroupNorm>;
template struct Primitive<GroupNormBackward>;
template struct Primitive<Sum>;
template struct Primitive<Eltwise>;
template struct Primitive<EltwiseBackward>;
template struct Primitive<Binary>;
template struct Primitive<Reorder>;
template struct Primitive<BatchNorm>;
template struct Primitive<BatchNormBackward>;
template struct Primitive<LayerNorm>;
template struct Primitive<LayerNormBackward>;
template struct Primitive<Softmax>;
template struct Primitive<SoftmaxBackward>;
template struct Primitive<Reduction>;
template struct Primitive<PRelu>;
template struct Primitive<PReluBackward>;
template struct Primitive<Concat>;
template struct Primitive<Shuffle>;
template struct Primitive<ShuffleBackward>;
template struct Primitive<Pooling>;
template struct Primitive<PoolingBackward>;
template struct Primitive<Resampling>;
template struct Primitive<ResamplingBackward>;
template struct Primitive<Lrn>;
template struct Primitive<LrnBackward>;
