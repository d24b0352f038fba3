// The library's entry points, one line for each `Operation`. Only plan.cpp includes this.

template struct Primitive<GroupNorm>;
template struct Primitive<GroupNormBackward>;
template struct Primitive<Sum>;
template struct Primitive<Eltwise>;
template struct Primitive<EltwiseBackward>;
template struct Primitive<Binary>;
template struct Primitive<Reorder>;
template struct Primitive<Pooling>;
template struct Primitive<PoolingBackward>;
template struct Primitive<Resampling>;
template struct Primitive<ResamplingBackward>;
template struct Primitive<Lrn>;
template struct Primitive<LrnBackward>;
