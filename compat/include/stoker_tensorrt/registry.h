// The process's plugin creators, which the library holds for C++ and Python alike.
#pragma once

#include "plugin_adapter.h"

namespace stoker_tensorrt {

// A stock plugin, or one that is written in Python. A program can only pass it on to addPluginV2.
class ForeignPlugin final : public nvinfer1::IPluginV2 {
 public:
  enum : int32_t { kVersion = 0x7F << 24 };
  // Takes it over.
  explicit ForeignPlugin(const stoker_trt_plugin &plugin) : described(plugin) {}
  ForeignPlugin(const ForeignPlugin &) = delete;
  ~ForeignPlugin() override { described.methods->destroy(described.self); }

  static ForeignPlugin *cloneOf(const stoker_trt_plugin &plugin) {
    stoker_trt_plugin copy;
    return plugin.methods->clone(plugin.self, nullptr, &copy) ? nullptr : new ForeignPlugin(copy);
  }

  int32_t getTensorRTVersion() const override { return kVersion; }
  const char *getPluginType() const override { return described.name; }
  const char *getPluginVersion() const override { return described.version; }
  const char *getPluginNamespace() const override { return described.space; }
  int32_t getNbOutputs() const override { return described.output_count; }
  IPluginV2 *clone() const override { return cloneOf(described); }
  void destroy() override { delete this; }

  void setPluginNamespace(const char *) override {}
  Dims getOutputDimensions(int32_t, const Dims *, int32_t) override { return noDims(); }
  bool supportsFormat(DataType, nvinfer1::PluginFormat) const override { return false; }
  void configureWithFormat(const Dims *, int32_t, const Dims *, int32_t, DataType, nvinfer1::PluginFormat,
                           int32_t) override {}
  int32_t initialize() override { return 0; }
  void terminate() override {}
  size_t getWorkspaceSize(int32_t) const override { return 0; }
  int32_t enqueue(int32_t, const void *const *, nvinfer1::PluginOutputs, void *, cudaStream_t) override { return 1; }
  size_t getSerializationSize() const override { return 0; }
  void serialize(void *) const override {}

  const stoker_trt_plugin described;
};

class ForeignCreator final : public nvinfer1::IPluginCreator {
 public:
  explicit ForeignCreator(const stoker_trt_creator &creator)
      : creator_(creator),
        fields_(toFields(creator.fields, creator.field_count)),
        collection_{creator.field_count, fields_.data()} {}

  const char *getPluginName() const override { return creator_.name; }
  const char *getPluginVersion() const override { return creator_.version; }
  const char *getPluginNamespace() const override { return creator_.space; }
  void setPluginNamespace(const char *) override {}
  const nvinfer1::PluginFieldCollection *getFieldNames() override { return &collection_; }
  nvinfer1::IPluginV2 *createPlugin(const char *name, const nvinfer1::PluginFieldCollection *fields) override {
    return create(name, toCore(fields), false);
  }
  nvinfer1::IPluginV2 *deserializePlugin(const char *name, const void *bytes, size_t size) override {
    return create(name,
                  {{"", bytes, static_cast<int32_t>(nvinfer1::PluginFieldType::kUNKNOWN), static_cast<int32_t>(size)}},
                  true);
  }

 private:
  nvinfer1::IPluginV2 *create(const char *name, const std::vector<stoker_trt_field> &fields, bool restoring) const {
    stoker_trt_plugin made;
    const char *complaint = creator_.create(creator_.self, orEmpty(name), fields.data(),
                                            static_cast<int32_t>(fields.size()), restoring, &made);
    if (complaint) latestLog().refuse(complaint, "See what the plugin asks of its fields.");
    return complaint ? nullptr : new ForeignPlugin(made);
  }

  const stoker_trt_creator &creator_;
  std::vector<nvinfer1::PluginField> fields_;
  nvinfer1::PluginFieldCollection collection_;
};

inline bool isV3(const nvinfer1::IPluginCreatorInterface &creator) {
  return !std::strcmp(creator.getInterfaceInfo().kind, "PLUGIN CREATOR_V3ONE");
}

inline const char *createPlugin(void *self, const char *layer, const stoker_trt_field *given, int32_t count,
                                bool restoring, stoker_trt_plugin *result) {
  return complaintOf([&]() -> const char * {
    auto *creator = static_cast<nvinfer1::IPluginCreatorInterface *>(self);
    const std::vector<nvinfer1::PluginField> fields = toFields(given, count);
    const nvinfer1::PluginFieldCollection collection{count, fields.data()};
    if (isV3(*creator))
      return handOver<V3Adapter>(static_cast<nvinfer1::IPluginCreatorV3One *>(creator)->createPlugin(
                                     layer, &collection, static_cast<nvinfer1::TensorRTPhase>(restoring)),
                                 result);
    auto *v2 = static_cast<nvinfer1::IPluginCreator *>(creator);
    if (restoring && count != 1) return "the engine holds the state of a V3 plugin";
    nvinfer1::IPluginV2 *made =
        restoring ? v2->deserializePlugin(layer, given->data ? given->data : "", static_cast<size_t>(given->length))
                  : v2->createPlugin(layer, &collection);
    if (made) made->setPluginNamespace(orEmpty(v2->getPluginNamespace()));
    return handOver<V2Adapter>(made, result);
  });
}

}  // namespace stoker_tensorrt

namespace nvinfer1 {

class IPluginRegistry {
 public:
  using PluginLibraryHandle = void *;

  bool registerCreator(IPluginCreatorInterface &creator, const char *space) noexcept {
    if (stoker_tensorrt::isV3(creator)) return add(static_cast<IPluginCreatorV3One &>(creator), space, STOKER_TRT_V3);
    static_cast<IPluginCreator &>(creator).setPluginNamespace(stoker_tensorrt::orEmpty(space));
    return add(static_cast<IPluginCreator &>(creator), space, STOKER_TRT_DYNAMIC_V2);
  }
  bool deregisterCreator(const IPluginCreatorInterface &creator) noexcept { return stoker_trt_deregister(&creator); }

  IPluginCreatorInterface *getCreator(const char *name, const char *version, const char *space = "") noexcept {
    const stoker_trt_creator *found = stoker_trt_find_creator(name, version, space);
    if (!found)
      stoker_tensorrt::latestLog().refuse(std::string("no creator is registered for the plugin '") +
                                              stoker_tensorrt::orEmpty(name) + "', version " +
                                              stoker_tensorrt::orEmpty(version),
                                          "Link or load its library first.");
    const stoker_tensorrt::Lock locked(mutex_);
    return found ? objectFor(*found) : nullptr;
  }
  IPluginCreator *getPluginCreator(const char *name, const char *version, const char *space = "") noexcept {
    return asV2(getCreator(name, version, space));
  }

  IPluginCreatorInterface *const *getAllCreators(int32_t *count) const noexcept {
    return list(all_, count, [](IPluginCreatorInterface *creator) { return creator; });
  }
  IPluginCreator *const *getPluginCreatorList(int32_t *count) const noexcept { return list(v2_, count, asV2); }

  PluginLibraryHandle loadLibrary(const char *path) noexcept {
    void *library = nullptr;
    stoker_tensorrt::latestLog().ok(stoker_trt_load_library(path, &library));
    return library;
  }
  void deregisterLibrary(PluginLibraryHandle library) noexcept { stoker_trt_deregister_library(library); }

  IPluginResource *acquirePluginResource(const char *key, IPluginResource *resource) noexcept {
    const stoker_tensorrt::Lock locked(mutex_);
    auto &held = resources_[key];
    if (!held.first && resource) held.first.reset(resource->clone());
    held.second += held.first != nullptr;
    return held.first.get();
  }
  int32_t releasePluginResource(const char *key) noexcept {
    const stoker_tensorrt::Lock locked(mutex_);
    auto &held = resources_[key];
    if (!held.first) return -1;
    return --held.second ? 0 : std::unique_ptr<IPluginResource>(held.first.release())->release();
  }

  bool isParentSearchEnabled() const noexcept { return getParentSearchEnabled(); }
  STOKER_TRT_FIELD(ParentSearchEnabled, bool, true)
  STOKER_TRT_FIELD(ErrorRecorder, IErrorRecorder *, nullptr)

 private:
  // A header that registers its creator does so from each file that includes it, so a repeat is not logged.
  template <class Creator>
  static bool add(Creator &creator, const char *space, stoker_trt_interface kind) {
    const std::vector<stoker_trt_field> fields = stoker_tensorrt::toCore(creator.getFieldNames());
    const stoker_trt_creator described = {creator.getPluginName(),
                                          creator.getPluginVersion(),
                                          space && *space ? space : creator.getPluginNamespace(),
                                          kind,
                                          static_cast<int32_t>(fields.size()),
                                          fields.data(),
                                          stoker_tensorrt::createPlugin,
                                          static_cast<IPluginCreatorInterface *>(&creator),
                                          STOKER_TRT_CPP};
    return stoker_tensorrt::Log().ok(stoker_trt_register(&described));
  }

  static IPluginCreator *asV2(IPluginCreatorInterface *creator) {
    return creator && !stoker_tensorrt::isV3(*creator) ? static_cast<IPluginCreator *>(creator) : nullptr;
  }

  IPluginCreatorInterface *objectFor(const stoker_trt_creator &creator) const {
    if (creator.language == STOKER_TRT_CPP) return static_cast<IPluginCreatorInterface *>(creator.self);
    std::unique_ptr<stoker_tensorrt::ForeignCreator> &known = foreign_[&creator];
    if (!known) known.reset(new stoker_tensorrt::ForeignCreator(creator));
    return known.get();
  }

  template <class Creator, class Choose>
  Creator *const *list(std::vector<Creator *> &into, int32_t *count, Choose choose) const {
    const stoker_tensorrt::Lock locked(mutex_);
    into.clear();
    for (int32_t i = 0; const stoker_trt_creator *next = stoker_trt_creator_at(i); i++)
      if (Creator *chosen = choose(objectFor(*next))) into.push_back(chosen);
    if (count) *count = static_cast<int32_t>(into.size());
    return into.data();
  }

  mutable std::atomic<bool> mutex_{false};
  mutable std::map<const void *, std::unique_ptr<stoker_tensorrt::ForeignCreator>> foreign_;
  mutable std::vector<IPluginCreatorInterface *> all_;
  mutable std::vector<IPluginCreator *> v2_;
  std::map<std::string, std::pair<std::unique_ptr<IPluginResource>, int32_t>> resources_;
};

}  // namespace nvinfer1

inline nvinfer1::IPluginRegistry *getPluginRegistry() noexcept {
  static nvinfer1::IPluginRegistry registry;
  return &registry;
}

inline nvinfer1::ILogger *getLogger() noexcept { return stoker_tensorrt::latestLog().logger(); }

namespace nvinfer1 {

template <class Creator>
class PluginRegistrar {
 public:
  PluginRegistrar() { getPluginRegistry()->registerCreator(creator_, ""); }
  ~PluginRegistrar() { stoker_trt_deregister(static_cast<IPluginCreatorInterface *>(&creator_)); }

 private:
  Creator creator_{};
};

}  // namespace nvinfer1

#define REGISTER_TENSORRT_PLUGIN(name) \
  static nvinfer1::PluginRegistrar<name> pluginRegistrar##name {}

// The core calls this in a library that it loads, for the creators that the library lists rather than registers.
#if defined(__GNUC__) && !defined(_WIN32) && !defined(__CUDA_ARCH__)
extern "C" __attribute__((used, visibility("default"))) inline void stoker_trt_adopt_creators(void *library) {
  static struct : nvinfer1::ILoggerFinder {
    nvinfer1::ILogger *findLogger() override { return getLogger(); }
  } finder;
  if (void *setFinder = stoker_trt_library_symbol(library, "setLoggerFinder"))
    reinterpret_cast<void (*)(nvinfer1::ILoggerFinder *)>(setFinder)(&finder);
  void *list = stoker_trt_library_symbol(library, "getCreators");
  if (!list) list = stoker_trt_library_symbol(library, "getPluginCreators");
  int32_t count = 0;
  nvinfer1::IPluginCreatorInterface *const *creators =
      list ? reinterpret_cast<nvinfer1::IPluginCreatorInterface *const *(*)(int32_t &)>(list)(count) : nullptr;
  for (int32_t i = 0; i < count; i++) {
    nvinfer1::IPluginCreatorInterface &creator = *creators[i];
    const std::string space =
        stoker_tensorrt::isV3(creator)
            ? ""
            : stoker_tensorrt::orEmpty(static_cast<nvinfer1::IPluginCreator &>(creator).getPluginNamespace());
    getPluginRegistry()->registerCreator(creator, space.c_str());
  }
}
#endif
