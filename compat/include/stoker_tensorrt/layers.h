// The layers, loops and conditionals of a network. What they compute is in the core.
#pragma once

#include "objects.h"

namespace stoker_tensorrt {

template <nvinfer1::LayerType kType, class Base = nvinfer1::ILayer>
class Layer : public Base {
 public:
  static nvinfer1::LayerType stokerType() { return kType; }
};

// The calls without `Nd` are those of generations 7 and 8.
class Window : public nvinfer1::ILayer {
 public:
  STOKER_TRT_PROPERTY(StrideNd, Dims, "stride_nd")
  STOKER_TRT_PROPERTY(Stride, nvinfer1::DimsHW, "stride_nd")
  STOKER_TRT_PROPERTY(PaddingNd, Dims, "padding_nd")
  STOKER_TRT_PROPERTY(Padding, nvinfer1::DimsHW, "padding_nd")
  STOKER_TRT_PROPERTY(PrePadding, Dims, "pre_padding")
  STOKER_TRT_PROPERTY(PostPadding, Dims, "post_padding")
  STOKER_TRT_PROPERTY(PaddingMode, nvinfer1::PaddingMode, "padding_mode")
};

class Convolution : public Window {
 public:
  STOKER_TRT_PROPERTY(KernelSizeNd, Dims, "kernel_size_nd")
  STOKER_TRT_PROPERTY(KernelSize, nvinfer1::DimsHW, "kernel_size_nd")
  STOKER_TRT_PROPERTY(DilationNd, Dims, "dilation_nd")
  STOKER_TRT_PROPERTY(Dilation, nvinfer1::DimsHW, "dilation_nd")
  STOKER_TRT_PROPERTY(NbOutputMaps, Size, "num_output_maps")
  STOKER_TRT_PROPERTY(NbGroups, Size, "num_groups")
  STOKER_TRT_PROPERTY(KernelWeights, Weights, "kernel")
  STOKER_TRT_PROPERTY(BiasWeights, Weights, "bias")
};

}  // namespace stoker_tensorrt

namespace nvinfer1 {

class IConvolutionLayer : public stoker_tensorrt::Layer<LayerType::kCONVOLUTION, stoker_tensorrt::Convolution> {};
class IDeconvolutionLayer : public stoker_tensorrt::Layer<LayerType::kDECONVOLUTION, stoker_tensorrt::Convolution> {};

class IPoolingLayer : public stoker_tensorrt::Layer<LayerType::kPOOLING, stoker_tensorrt::Window> {
 public:
  STOKER_TRT_PROPERTY(PoolingType, PoolingType, "type")
  STOKER_TRT_PROPERTY(WindowSizeNd, Dims, "window_size_nd")
  STOKER_TRT_PROPERTY(WindowSize, DimsHW, "window_size_nd")
  STOKER_TRT_PROPERTY(BlendFactor, float, "blend_factor")
  STOKER_TRT_PROPERTY(AverageCountExcludesPadding, bool, "average_count_excludes_padding")
};

class IActivationLayer : public stoker_tensorrt::Layer<LayerType::kACTIVATION> {
 public:
  STOKER_TRT_PROPERTY(ActivationType, ActivationType, "type")
  STOKER_TRT_PROPERTY(Alpha, float, "alpha")
  STOKER_TRT_PROPERTY(Beta, float, "beta")
};

class IAssertionLayer : public stoker_tensorrt::Layer<LayerType::kASSERTION> {
 public:
  STOKER_TRT_PROPERTY(Message, const char *, "message")
};

class ICastLayer : public stoker_tensorrt::Layer<LayerType::kCAST> {
 public:
  STOKER_TRT_PROPERTY(ToType, DataType, "to_type")
};

class IConcatenationLayer : public stoker_tensorrt::Layer<LayerType::kCONCATENATION> {
 public:
  STOKER_TRT_PROPERTY(Axis, int32_t, "axis")
};

class IConstantLayer : public stoker_tensorrt::Layer<LayerType::kCONSTANT> {
 public:
  STOKER_TRT_PROPERTY(Weights, Weights, "weights")
  STOKER_TRT_PROPERTY(Dimensions, Dims, "shape")
};

class ICumulativeLayer : public stoker_tensorrt::Layer<LayerType::kCUMULATIVE> {
 public:
  STOKER_TRT_PROPERTY(Operation, CumulativeOperation, "op")
  STOKER_TRT_PROPERTY(Exclusive, bool, "exclusive")
  STOKER_TRT_PROPERTY(Reverse, bool, "reverse")
};

class IDequantizeLayer : public stoker_tensorrt::Layer<LayerType::kDEQUANTIZE> {
 public:
  STOKER_TRT_PROPERTY(Axis, int32_t, "axis")
  STOKER_TRT_PROPERTY(ToType, DataType, "to_type")
};

class IDynamicQuantizeLayer : public stoker_tensorrt::Layer<LayerType::kDYNAMIC_QUANTIZE> {
 public:
  STOKER_TRT_PROPERTY(Axis, int32_t, "axis")
  STOKER_TRT_PROPERTY(BlockSize, int32_t, "block_size")
  STOKER_TRT_PROPERTY(ToType, DataType, "to_type")
  STOKER_TRT_PROPERTY(ScaleType, DataType, "scale_type")
};

class IEinsumLayer : public stoker_tensorrt::Layer<LayerType::kEINSUM> {
 public:
  STOKER_TRT_PROPERTY(Equation, const char *, "equation")
};

class IElementWiseLayer : public stoker_tensorrt::Layer<LayerType::kELEMENTWISE> {
 public:
  STOKER_TRT_PROPERTY(Operation, ElementWiseOperation, "op")
};

class IFillLayer : public stoker_tensorrt::Layer<LayerType::kFILL> {
 public:
  STOKER_TRT_PROPERTY(Dimensions, Dims, "shape")
  STOKER_TRT_PROPERTY(Operation, FillOperation, "operation")
  STOKER_TRT_PROPERTY(Alpha, double, "alpha")
  STOKER_TRT_PROPERTY(Beta, double, "beta")
  STOKER_TRT_PROPERTY(ToType, DataType, "to_type")
  void setAlphaInt64(int64_t alpha) noexcept { writeWhole("alpha", alpha); }
  void setBetaInt64(int64_t beta) noexcept { writeWhole("beta", beta); }
  int64_t getAlphaInt64() const noexcept { return stokerRead<int64_t>("alpha"); }
  int64_t getBetaInt64() const noexcept { return stokerRead<int64_t>("beta"); }
  bool isAlphaBetaInt64() const noexcept { return getToType() == DataType::kINT64; }

 private:
  void writeWhole(const char *key, int64_t number) {
    stoker_tensorrt::Setting setting(key, static_cast<double>(number));
    setting.value.integer = number;
    stokerSet(key, &setting.value);
  }
};

class IFullyConnectedLayer : public stoker_tensorrt::Layer<LayerType::kFULLY_CONNECTED> {
 public:
  STOKER_TRT_PROPERTY(NbOutputChannels, int32_t, "num_output_channels")
  STOKER_TRT_PROPERTY(KernelWeights, Weights, "kernel")
  STOKER_TRT_PROPERTY(BiasWeights, Weights, "bias")
};

class IGatherLayer : public stoker_tensorrt::Layer<LayerType::kGATHER> {
 public:
  STOKER_TRT_PROPERTY(GatherAxis, int32_t, "axis")
  STOKER_TRT_PROPERTY(NbElementWiseDims, int32_t, "num_elementwise_dims")
  STOKER_TRT_PROPERTY(Mode, GatherMode, "mode")
};

class IGridSampleLayer : public stoker_tensorrt::Layer<LayerType::kGRID_SAMPLE> {
 public:
  STOKER_TRT_PROPERTY(InterpolationMode, InterpolationMode, "interpolation_mode")
  STOKER_TRT_PROPERTY(AlignCorners, bool, "align_corners")
  STOKER_TRT_PROPERTY(SampleMode, SampleMode, "sample_mode")
};

class IIdentityLayer : public stoker_tensorrt::Layer<LayerType::kIDENTITY> {};

class ILRNLayer : public stoker_tensorrt::Layer<LayerType::kLRN> {
 public:
  STOKER_TRT_PROPERTY(WindowSize, stoker_tensorrt::Size, "window_size")
  STOKER_TRT_PROPERTY(Alpha, float, "alpha")
  STOKER_TRT_PROPERTY(Beta, float, "beta")
  STOKER_TRT_PROPERTY(K, float, "k")
};

class IMatrixMultiplyLayer : public stoker_tensorrt::Layer<LayerType::kMATRIX_MULTIPLY> {
 public:
  void setOperation(int32_t index, MatrixOperation op) noexcept { stokerWrite(index ? "op1" : "op0", op); }
  MatrixOperation getOperation(int32_t index) const noexcept {
    return stokerRead<MatrixOperation>(index ? "op1" : "op0");
  }
  void setTranspose(int32_t index, bool transposed) noexcept {
    setOperation(index, static_cast<MatrixOperation>(transposed));
  }
  bool getTranspose(int32_t index) const noexcept { return getOperation(index) == MatrixOperation::kTRANSPOSE; }
};

class INMSLayer : public stoker_tensorrt::Layer<LayerType::kNMS> {
 public:
  STOKER_TRT_PROPERTY(BoundingBoxFormat, BoundingBoxFormat, "bounding_box_format")
  STOKER_TRT_PROPERTY(TopKBoxLimit, int32_t, "topk_box_limit")
};

class INonZeroLayer : public stoker_tensorrt::Layer<LayerType::kNON_ZERO> {};

class INormalizationLayer : public stoker_tensorrt::Layer<LayerType::kNORMALIZATION> {
 public:
  STOKER_TRT_PROPERTY(Epsilon, float, "epsilon")
  STOKER_TRT_PROPERTY(Axes, uint32_t, "axes")
  STOKER_TRT_PROPERTY(NbGroups, stoker_tensorrt::Size, "num_groups")
  STOKER_TRT_PROPERTY(ComputePrecision, DataType, "compute_precision")
};

class IOneHotLayer : public stoker_tensorrt::Layer<LayerType::kONE_HOT> {
 public:
  STOKER_TRT_PROPERTY(Axis, int32_t, "axis")
};

class IPaddingLayer : public stoker_tensorrt::Layer<LayerType::kPADDING> {
 public:
  STOKER_TRT_PROPERTY(PrePaddingNd, Dims, "pre_padding_nd")
  STOKER_TRT_PROPERTY(PrePadding, DimsHW, "pre_padding_nd")
  STOKER_TRT_PROPERTY(PostPaddingNd, Dims, "post_padding_nd")
  STOKER_TRT_PROPERTY(PostPadding, DimsHW, "post_padding_nd")
};

class IParametricReLULayer : public stoker_tensorrt::Layer<LayerType::kPARAMETRIC_RELU> {};

class IQuantizeLayer : public stoker_tensorrt::Layer<LayerType::kQUANTIZE> {
 public:
  STOKER_TRT_PROPERTY(Axis, int32_t, "axis")
  STOKER_TRT_PROPERTY(ToType, DataType, "to_type")
};

class IRaggedSoftMaxLayer : public stoker_tensorrt::Layer<LayerType::kRAGGED_SOFTMAX> {};

class IReduceLayer : public stoker_tensorrt::Layer<LayerType::kREDUCE> {
 public:
  STOKER_TRT_PROPERTY(Operation, ReduceOperation, "op")
  STOKER_TRT_PROPERTY(ReduceAxes, uint32_t, "axes")
  STOKER_TRT_PROPERTY(KeepDimensions, bool, "keep_dims")
};

class IResizeLayer : public stoker_tensorrt::Layer<LayerType::kRESIZE> {
 public:
  STOKER_TRT_PROPERTY(OutputDimensions, Dims, "shape")
  STOKER_TRT_PROPERTY(ResizeMode, InterpolationMode, "resize_mode")
  STOKER_TRT_PROPERTY(CoordinateTransformation, ResizeCoordinateTransformation, "coordinate_transformation")
  STOKER_TRT_PROPERTY(SelectorForSinglePixel, ResizeSelector, "selector_for_single_pixel")
  STOKER_TRT_PROPERTY(NearestRounding, ResizeRoundMode, "nearest_rounding")
  STOKER_TRT_PROPERTY(CubicCoeff, float, "cubic_coeff")
  STOKER_TRT_PROPERTY(ExcludeOutside, bool, "exclude_outside")
  STOKER_TRT_PROPERTY(AlignCorners, bool, "align_corners")
  void setScales(const float *scales, int32_t size) noexcept { writeReals("scales", scales, size); }
  // With no room, it gives their count.
  int32_t getScales(int32_t room, float *scales) const noexcept {
    const stoker_trt_value held = stokerValue("scales");
    if (!room && !scales) return held.dims.rank;
    if (!scales || room < held.dims.rank) return -1;
    for (int32_t i = 0; i < held.dims.rank; i++) scales[i] = held.reals[i];
    return held.dims.rank;
  }
};

class IReverseSequenceLayer : public stoker_tensorrt::Layer<LayerType::kREVERSE_SEQUENCE> {
 public:
  STOKER_TRT_PROPERTY(BatchAxis, int32_t, "batch_axis")
  STOKER_TRT_PROPERTY(SequenceAxis, int32_t, "sequence_axis")
};

class IScaleLayer : public stoker_tensorrt::Layer<LayerType::kSCALE> {
 public:
  STOKER_TRT_PROPERTY(Mode, ScaleMode, "mode")
  STOKER_TRT_PROPERTY(Shift, Weights, "shift")
  STOKER_TRT_PROPERTY(Scale, Weights, "scale")
  STOKER_TRT_PROPERTY(Power, Weights, "power")
  STOKER_TRT_PROPERTY(ChannelAxis, int32_t, "channel_axis")
};

class IScatterLayer : public stoker_tensorrt::Layer<LayerType::kSCATTER> {
 public:
  STOKER_TRT_PROPERTY(Mode, ScatterMode, "mode")
  STOKER_TRT_PROPERTY(Axis, int32_t, "axis")
};

class ISelectLayer : public stoker_tensorrt::Layer<LayerType::kSELECT> {};

class IShapeLayer : public stoker_tensorrt::Layer<LayerType::kSHAPE> {};

class IShuffleLayer : public stoker_tensorrt::Layer<LayerType::kSHUFFLE> {
 public:
  STOKER_TRT_PROPERTY(FirstTranspose, Permutation, "first_transpose")
  STOKER_TRT_PROPERTY(ReshapeDimensions, Dims, "reshape_dims")
  STOKER_TRT_PROPERTY(SecondTranspose, Permutation, "second_transpose")
  STOKER_TRT_PROPERTY(ZeroIsPlaceholder, bool, "zero_is_placeholder")
};

class ISliceLayer : public stoker_tensorrt::Layer<LayerType::kSLICE> {
 public:
  STOKER_TRT_PROPERTY(Start, Dims, "start")
  STOKER_TRT_PROPERTY(Size, Dims, "shape")
  STOKER_TRT_PROPERTY(Stride, Dims, "stride")
  STOKER_TRT_PROPERTY(Axes, Dims, "axes")
  STOKER_TRT_PROPERTY(Mode, SampleMode, "mode")
};

class ISoftMaxLayer : public stoker_tensorrt::Layer<LayerType::kSOFTMAX> {
 public:
  STOKER_TRT_PROPERTY(Axes, uint32_t, "axes")
};

class ISqueezeLayer : public stoker_tensorrt::Layer<LayerType::kSQUEEZE> {};

class ITopKLayer : public stoker_tensorrt::Layer<LayerType::kTOPK> {
 public:
  STOKER_TRT_PROPERTY(Operation, TopKOperation, "op")
  STOKER_TRT_PROPERTY(K, int32_t, "k")
  STOKER_TRT_PROPERTY(ReduceAxes, uint32_t, "axes")
};

class IUnaryLayer : public stoker_tensorrt::Layer<LayerType::kUNARY> {
 public:
  STOKER_TRT_PROPERTY(Operation, UnaryOperation, "op")
};

class IUnsqueezeLayer : public stoker_tensorrt::Layer<LayerType::kUNSQUEEZE> {};

class IRNNv2Layer : public stoker_tensorrt::Layer<LayerType::kRNN_V2> {
 public:
  int32_t getLayerCount() const noexcept { return stokerRead<int32_t>("num_layers"); }
  int32_t getHiddenSize() const noexcept { return stokerRead<int32_t>("hidden_size"); }
  int32_t getMaxSeqLength() const noexcept { return stokerRead<int32_t>("max_seq_length"); }
  int32_t getDataLength() const noexcept { return stokerRead<int32_t>("data_length"); }
  STOKER_TRT_PROPERTY(Operation, RNNOperation, "op")
  STOKER_TRT_PROPERTY(InputMode, RNNInputMode, "input_mode")
  STOKER_TRT_PROPERTY(Direction, RNNDirection, "direction")
  void setHiddenState(ITensor &state) noexcept { setInput(1, state); }
  ITensor *getHiddenState() const noexcept { return getInput(1); }
  void setCellState(ITensor &state) noexcept { setInput(2, state); }
  ITensor *getCellState() const noexcept { return getInput(2); }
  void setSequenceLengths(ITensor &lengths) noexcept { setInput(3, lengths); }
  ITensor *getSequenceLengths() const noexcept { return getInput(3); }
  void setWeightsForGate(int32_t layer, RNNGateType gate, bool isW, Weights weights) noexcept {
    stokerWrite(key("weights", layer, gate, isW), weights);
  }
  Weights getWeightsForGate(int32_t layer, RNNGateType gate, bool isW) const noexcept {
    return stokerRead<Weights>(key("weights", layer, gate, isW));
  }
  void setBiasForGate(int32_t layer, RNNGateType gate, bool isW, Weights bias) noexcept {
    stokerWrite(key("bias", layer, gate, isW), bias);
  }
  Weights getBiasForGate(int32_t layer, RNNGateType gate, bool isW) const noexcept {
    return stokerRead<Weights>(key("bias", layer, gate, isW));
  }

 private:
  static std::string key(const char *what, int32_t layer, RNNGateType gate, bool isW) {
    return indexed(what, layer) + indexed("", static_cast<int32_t>(gate)) + indexed("", isW);
  }
};

// ---- Plugins ----

class IPluginV2Layer : public stoker_tensorrt::Layer<LayerType::kPLUGIN_V2> {
 public:
  // For a parsed node that Stoker has built in, one with no name and no outputs.
  IPluginV2 &getPlugin() noexcept {
    static const stoker_trt_plugin_methods none = [] {
      stoker_trt_plugin_methods methods = stoker_trt_plugin_methods();
      methods.clone = [](void *, const stoker_allocator *, stoker_trt_plugin *) { return "it is built in"; };
      methods.destroy = [](void *) {};
      return methods;
    }();
    const auto *plugin = static_cast<const stoker_trt_plugin *>(stokerRead<void *>("plugin"));
    if (plugin && plugin->methods->language == STOKER_TRT_CPP)
      return *static_cast<stoker_tensorrt::PluginAdapter *>(plugin->self)->v2;
    if (!foreign_ && plugin) foreign_.reset(stoker_tensorrt::ForeignPlugin::cloneOf(*plugin));
    if (!foreign_) foreign_.reset(new stoker_tensorrt::ForeignPlugin({&none, nullptr, "", "", "", 0, 0}));
    return *foreign_;
  }

 private:
  std::unique_ptr<stoker_tensorrt::ForeignPlugin> foreign_;
};

class IPluginV3Layer : public stoker_tensorrt::Layer<LayerType::kPLUGIN_V3> {
 public:
  IPluginV3 &getPlugin() noexcept {
    return *static_cast<stoker_tensorrt::PluginAdapter *>(
                static_cast<stoker_trt_plugin *>(stokerRead<void *>("plugin"))->self)
                ->v3;
  }
};

// ---- Loops ----

class ILoop;

class ILoopBoundaryLayer : public ILayer {
 public:
  inline ILoop *getLoop() const noexcept;
};

class IRecurrenceLayer : public stoker_tensorrt::Layer<LayerType::kRECURRENCE, ILoopBoundaryLayer> {};

class ITripLimitLayer : public stoker_tensorrt::Layer<LayerType::kTRIP_LIMIT, ILoopBoundaryLayer> {
 public:
  TripLimit getTripLimit() const noexcept { return stokerRead<TripLimit>("kind"); }
};

class IIteratorLayer : public stoker_tensorrt::Layer<LayerType::kITERATOR, ILoopBoundaryLayer> {
 public:
  STOKER_TRT_PROPERTY(Axis, int32_t, "axis")
  STOKER_TRT_PROPERTY(Reverse, bool, "reverse")
};

class ILoopOutputLayer : public stoker_tensorrt::Layer<LayerType::kLOOP_OUTPUT, ILoopBoundaryLayer> {
 public:
  LoopOutput getLoopOutput() const noexcept { return stokerRead<LoopOutput>("kind"); }
  STOKER_TRT_PROPERTY(Axis, int32_t, "axis")
};

class ILoop : public stoker_tensorrt::Handle {
 public:
  IRecurrenceLayer *addRecurrence(ITensor &initial) noexcept { return add<IRecurrenceLayer>({&initial}); }
  ITripLimitLayer *addTripLimit(ITensor &limit, TripLimit kind) noexcept {
    return add<ITripLimitLayer>({&limit}, {{"kind", kind}});
  }
  IIteratorLayer *addIterator(ITensor &input, int32_t axis = 0, bool reverse = false) noexcept {
    return add<IIteratorLayer>({&input}, {{"axis", axis}, {"reverse", reverse}});
  }
  ILoopOutputLayer *addLoopOutput(ITensor &input, LoopOutput kind, int32_t axis = 0) noexcept {
    return add<ILoopOutputLayer>({&input}, {{"kind", kind}, {"axis", axis}});
  }
};

ILoop *ILoopBoundaryLayer::getLoop() const noexcept { return wrap<ILoop>(stokerRead<void *>("construct")); }

// ---- Conditionals ----

class IIfConditional;

class IIfConditionalBoundaryLayer : public ILayer {
 public:
  inline IIfConditional *getConditional() const noexcept;
};

class IConditionLayer : public stoker_tensorrt::Layer<LayerType::kCONDITION, IIfConditionalBoundaryLayer> {};
class IIfConditionalInputLayer
    : public stoker_tensorrt::Layer<LayerType::kCONDITIONAL_INPUT, IIfConditionalBoundaryLayer> {};
class IIfConditionalOutputLayer
    : public stoker_tensorrt::Layer<LayerType::kCONDITIONAL_OUTPUT, IIfConditionalBoundaryLayer> {};

class IIfConditional : public stoker_tensorrt::Handle {
 public:
  IConditionLayer *setCondition(ITensor &condition) noexcept { return add<IConditionLayer>({&condition}); }
  IIfConditionalInputLayer *addInput(ITensor &input) noexcept { return add<IIfConditionalInputLayer>({&input}); }
  IIfConditionalOutputLayer *addOutput(ITensor &ifTrue, ITensor &ifFalse) noexcept {
    return add<IIfConditionalOutputLayer>({&ifTrue, &ifFalse});
  }
};

IIfConditional *IIfConditionalBoundaryLayer::getConditional() const noexcept {
  return wrap<IIfConditional>(stokerRead<void *>("construct"));
}

}  // namespace nvinfer1
