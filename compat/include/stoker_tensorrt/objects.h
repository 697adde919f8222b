// What networks, tensors and layers share: properties that the core holds.
#pragma once

#include "registry.h"

namespace stoker_tensorrt {

// ---- A property's value, in the core's form and back ----

template <class Type>
struct Value {  // a whole number or an enumeration
  static void put(stoker_trt_value &to, Type value) { to.integer = static_cast<int64_t>(value); }
  static Type get(const stoker_trt_value &from) { return static_cast<Type>(from.integer); }
};

#define STOKER_TRT_VALUE(Type, putting, getting)                          \
  template <>                                                             \
  struct Value<Type> {                                                    \
    static void put(stoker_trt_value &to, Type const &value) { putting; } \
    static Type get(const stoker_trt_value &from) { return getting; }     \
  };

inline int64_t wholePart(double value) { return value > -9e18 && value < 9e18 ? static_cast<int64_t>(value) : 0; }

inline nvinfer1::Permutation toPermutation(const stoker_trt_dims &order) {
  nvinfer1::Permutation whole;
  for (int32_t axis = 0; axis < Dims::MAX_DIMS; axis++)
    whole.order[axis] = axis < order.rank ? static_cast<int32_t>(order.d[axis]) : axis;
  return whole;
}

STOKER_TRT_VALUE(double, (to.real = value, to.integer = wholePart(value)), from.real)
STOKER_TRT_VALUE(float, Value<double>::put(to, value), static_cast<float>(from.real))
STOKER_TRT_VALUE(const char *, to.text = value, from.text)
STOKER_TRT_VALUE(void *, to.object = value, from.object)
STOKER_TRT_VALUE(Weights, to.weights = toCore(value), toWeights(from.weights))
STOKER_TRT_VALUE(Dims, to.dims = toCore(value), toDims(from.dims))
STOKER_TRT_VALUE(nvinfer1::DimsHW, to.dims = toCore(value),
                 nvinfer1::DimsHW(toDims(from.dims).d[0], toDims(from.dims).d[1]))
STOKER_TRT_VALUE(nvinfer1::Permutation, std::copy_n(value.order, to.dims.rank = Dims::MAX_DIMS, to.dims.d),
                 toPermutation(from.dims))
#undef STOKER_TRT_VALUE

struct Setting : stoker_trt_setting {
  template <class Type>
  Setting(const char *key, Type given) : stoker_trt_setting() {
    name = key;
    Value<Type>::put(value, given);
  }
};

// ---- Objects ----

class Handle;

// What a network shares with its parsers. It owns the C++ objects for the core's.
struct NetworkState {
  explicit NetworkState(const Log &given) : log(given) {}
  NetworkState(const NetworkState &) = delete;
  ~NetworkState() { stoker_trt_network_release(core); }

  Log log;
  stoker_trt_object *core = nullptr;
  std::map<const void *, std::shared_ptr<Handle>> handles;
};

class Handle {
 public:
  Handle() = default;
  Handle(const Handle &) = delete;
  Handle &operator=(const Handle &) = delete;
  virtual ~Handle() = default;

  void setName(const char *name) noexcept { stokerWrite("name", name); }
  const char *getName() const noexcept { return stokerRead<const char *>("name"); }

  stoker_trt_value stokerValue(const std::string &key) const {
    stoker_trt_value value = stoker_trt_value();
    value.dims.rank = -1;
    stokerNetwork->log.ok(stoker_trt_get(stokerObject, key.c_str(), &value));
    return value;
  }
  template <class Type>
  Type stokerRead(const std::string &key) const {
    return Value<Type>::get(stokerValue(key));
  }
  bool stokerSet(const std::string &key, const stoker_trt_value *value) {
    return stokerNetwork->log.ok(stoker_trt_set(stokerObject, key.c_str(), value));
  }
  template <class Type>
  bool stokerWrite(const std::string &key, Type value) {
    const Setting setting("", value);
    return stokerSet(key, &setting.value);
  }

  NetworkState *stokerNetwork = nullptr;
  stoker_trt_object *stokerObject = nullptr;

 protected:
  template <class Kind>
  Kind *wrap(void *object) const {
    if (!object) return nullptr;
    std::shared_ptr<Handle> &known = stokerNetwork->handles[object];
    if (!known) known = std::make_shared<Kind>();
    known->stokerNetwork = stokerNetwork;
    known->stokerObject = static_cast<stoker_trt_object *>(object);
    return static_cast<Kind *>(known.get());
  }

  int32_t count(stoker_trt_list list) const { return stoker_trt_count(stokerObject, list); }
  stoker_trt_object *item(stoker_trt_list list, int32_t index) const {
    stoker_trt_object *found = nullptr;
    stokerNetwork->log.ok(stoker_trt_item(stokerObject, list, index, &found));
    return found;
  }

  // Adds a layer to this network, loop or conditional.
  template <class Layer>
  Layer *add(const std::vector<const Handle *> &inputs, const std::vector<Setting> &given = {}) {
    std::vector<stoker_trt_object *> objects;
    objects.reserve(inputs.size());
    for (const Handle *input : inputs) objects.push_back(input ? input->stokerObject : nullptr);
    const std::vector<stoker_trt_setting> settings(given.begin(), given.end());
    stoker_trt_object *layer = nullptr;
    stokerNetwork->log.ok(stoker_trt_add_layer(stokerObject, static_cast<int32_t>(Layer::stokerType()), objects.data(),
                                               static_cast<int32_t>(objects.size()), settings.data(),
                                               static_cast<int32_t>(settings.size()), &layer));
    return wrap<Layer>(layer);
  }

  static std::string indexed(const char *key, int32_t index) { return std::string(key) + "." + std::to_string(index); }

  bool writeReals(const char *key, const float *reals, int32_t size) {
    stoker_trt_value value = stoker_trt_value();
    value.dims.rank = reals && size >= 0 && size <= Dims::MAX_DIMS ? size : -1;
    for (int32_t i = 0; i < value.dims.rank; i++) value.reals[i] = reals[i];
    return stokerSet(key, &value);
  }
};

// `key` is the core's name for it.
#define STOKER_TRT_PROPERTY(Name, Type, key)                                           \
  bool set##Name(Type const &value) noexcept { return stokerWrite<Type>(key, value); } \
  Type get##Name() const noexcept { return stokerRead<Type>(key); }

}  // namespace stoker_tensorrt

namespace nvinfer1 {

class ITensor : public stoker_tensorrt::Handle {
 public:
  STOKER_TRT_PROPERTY(Dimensions, Dims, "shape")
  STOKER_TRT_PROPERTY(Type, DataType, "dtype")
  STOKER_TRT_PROPERTY(Location, TensorLocation, "location")
  STOKER_TRT_PROPERTY(AllowedFormats, TensorFormats, "allowed_formats")
  STOKER_TRT_PROPERTY(BroadcastAcrossBatch, bool, "broadcast_across_batch")
  bool isNetworkInput() const noexcept { return stokerRead<bool>("is_network_input"); }
  bool isNetworkOutput() const noexcept { return stokerRead<bool>("is_network_output"); }
  bool isShapeTensor() const noexcept { return stokerRead<bool>("is_shape_tensor"); }
  bool isExecutionTensor() const noexcept { return stokerRead<bool>("is_execution_tensor"); }
  void setDimensionName(int32_t axis, const char *name) noexcept { stokerWrite(indexed("dimension_name", axis), name); }
  const char *getDimensionName(int32_t axis) const noexcept {
    return stokerRead<const char *>(indexed("dimension_name", axis));
  }

  bool setDynamicRange(float low, float high) noexcept {
    const float range[] = {low, high};
    return writeReals("dynamic_range", range, 2);
  }
  bool dynamicRangeIsSet() const noexcept { return stokerValue("dynamic_range").is_set; }
  void resetDynamicRange() noexcept { stokerSet("dynamic_range", nullptr); }
  float getDynamicRangeMin() const noexcept { return stokerValue("dynamic_range").reals[0]; }
  float getDynamicRangeMax() const noexcept { return stokerValue("dynamic_range").reals[1]; }
  float getDynamicRange() const noexcept { return (std::max)(-getDynamicRangeMin(), getDynamicRangeMax()); }
};

class ILayer : public stoker_tensorrt::Handle {
 public:
  LayerType getType() const noexcept { return stokerRead<LayerType>("layer_type"); }
  int32_t getNbInputs() const noexcept { return count(STOKER_TRT_INPUTS); }
  int32_t getNbOutputs() const noexcept { return count(STOKER_TRT_OUTPUTS); }
  ITensor *getInput(int32_t index) const noexcept { return wrap<ITensor>(item(STOKER_TRT_INPUTS, index)); }
  ITensor *getOutput(int32_t index) const noexcept { return wrap<ITensor>(item(STOKER_TRT_OUTPUTS, index)); }
  void setInput(int32_t index, ITensor &tensor) noexcept {
    stokerNetwork->log.ok(stoker_trt_set_input(stokerObject, index, tensor.stokerObject));
  }

  STOKER_TRT_PROPERTY(Precision, DataType, "precision")
  bool precisionIsSet() const noexcept { return stokerValue("precision").is_set; }
  void resetPrecision() noexcept { stokerSet("precision", nullptr); }
  void setOutputType(int32_t index, DataType type) noexcept { stokerWrite(indexed("output_type", index), type); }
  DataType getOutputType(int32_t index) const noexcept { return stokerRead<DataType>(indexed("output_type", index)); }
  bool outputTypeIsSet(int32_t index) const noexcept { return stokerValue(indexed("output_type", index)).is_set; }
  void resetOutputType(int32_t index) noexcept { stokerSet(indexed("output_type", index), nullptr); }
  void setMetadata(const char *text) noexcept { stokerWrite("metadata", text); }
  const char *getMetadata() const noexcept { return stoker_tensorrt::orEmpty(stokerRead<const char *>("metadata")); }
};

}  // namespace nvinfer1
