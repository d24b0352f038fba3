// The library's entry points, one line for each `Operation`. Only plan.cpp includes this.

template struct Primitive<GroupNorm>;
template struct Primitive<GroupNormBackward>;
template struct Primitive<Sum>;
template struct Primitive<Eltwise>;
template struct Primitive<EltwiseBackward>;
template struct Primitive<Binary>;
template struct Primitive<Reorder>;
template struct Primitive<Matmul>;
template struct Primitive<InnerProduct>;
template struct Primitive<InnerProductBackwardData>;
template struct Primitive<InnerProductBackwardWeights>;
template struct Primitive<Convolution>;
template struct Primitive<ConvolutionBackwardData>;
template struct Primitive<ConvolutionBackwardWeights>;
template struct Primitive<Deconvolution>;
template struct Primitive<DeconvolutionBackwardData>;
template struct Primitive<DeconvolutionBackwardWeights>;
