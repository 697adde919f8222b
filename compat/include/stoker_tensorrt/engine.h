// An engine, and its inputs and outputs as both families of calls see them. executeV2 belongs to both, so the size of
// a program's buffers has to be told from what it asked.
#pragma once

#include "notes.h"

namespace stoker_tensorrt {

struct Binding {
  std::string name;
  const stoker_port *port;
  size_t position;
  bool isInput;
  Shape shape;                // with the sizes that the profiles fix
  std::vector<Range> ranges;  // of an input, for each profile
  std::vector<Range> values;  // the same for the contents of a shape input, which lies in host memory

  stoker_type bufferType(Family family) const { return fromDataType(presentedType(port->type, family)); }
};

// Shared by an ICudaEngine and its contexts.
class Engine {
 public:
  // `open` builds or loads, starting from the options that it is given.
  template <class Open>
  Engine(const Log &destination, Open open)
      : log(destination), handle(open(log.options())), notes(Notes::of(handle.get())) {
    for (size_t i = 0; const stoker_port *port = stoker_engine_input(handle.get(), i); i++) bind(port, true);
    for (size_t i = 0; const stoker_port *port = stoker_engine_output(handle.get(), i); i++) bind(port, false);
    for (int32_t profile = 0; profile < profileCount(); profile++)
      for (const Binding &binding : bindings)
        indexedNames.push_back(binding.name + (profile ? " [profile " + std::to_string(profile) + "]" : ""));
  }

  Log log;  // before `handle`, which writes to it to the end
  Owned<stoker_engine> handle;
  Notes notes;
  std::vector<Binding> bindings;          // inputs, then outputs
  std::vector<std::string> indexedNames;  // a block of all the bindings for each profile

  int32_t profileCount() const { return notes.shapes.empty() ? 1 : countOf(notes.shapes); }
  std::string device() const { return stoker_engine_device(handle.get()); }

  // Serves the binding-index calls.
  const Binding &at(int32_t index) {
    noteQuery(Family::kIndex);
    if (!hasIndex(indexedNames, index)) throw unknown(std::to_string(index));
    return bindings[static_cast<size_t>(index) % bindings.size()];
  }

  // Serves the tensor-name calls.
  const Binding &named(const char *name) {
    noteQuery(Family::kName);
    for (const Binding &binding : bindings)
      if (name && binding.name == name) return binding;
    throw unknown(quote(textOf(name)));
  }

  Error unknown(const std::string &key) const {
    std::string known;
    for (const Binding &binding : bindings)
      known += (known.empty() ? "" : ", ") + std::to_string(binding.position) + ": " + quote(binding.name);
    return Error("the engine has no tensor " + key + "; it has " + known, "Use one of those.");
  }

  void noteQuery(Family family) {
    lastQuery_ = family;
    if (family == Family::kIndex) usesIndices_ = true;
  }

  DataType answerTypeQuery(const Binding &binding, Family family) {
    lastTypeQuery_ = family;
    if (family == Family::kIndex) askedTypeByIndex_ = true;
    return presentedType(binding.port->type, family);
  }

  // A question about a type sized the buffers, so it outweighs later questions about anything else.
  Family lastQueried() const { return lastTypeQuery_ != Family::kNone ? lastTypeQuery_ : lastQuery_; }

  // A program for TensorRT 8.5 may ask for types only by name, and still pass a list of bindings.
  Family familyOfOldCalls() const {
    return lastTypeQuery_ == Family::kName && !askedTypeByIndex_ ? Family::kName : Family::kIndex;
  }

  // Whether the program's list of bindings has a block for each profile.
  bool usesIndices() const { return usesIndices_; }

 private:
  void bind(const stoker_port *port, bool isInput) {
    if (port->kind != STOKER_TENSOR || port->type == STOKER_NO_TYPE)
      throw Error(quote(port->name) + " is not a tensor, as TensorRT's calls need",
                  "Use stoker.h, which takes sequences.", STOKER_UNSUPPORTED);
    const std::string name = notes.names.count(port->name) ? notes.names[port->name] : port->name;
    bindings.push_back({name, port, bindings.size(), isInput, shapeOf(*port), {}, {}});
    if (isInput) applyProfiles(bindings.back());
  }

  void applyProfiles(Binding &input) const {
    for (const Ranges &profile : notes.values)
      if (profile.count(input.name)) input.values.push_back(profile.at(input.name));

    Shape assumed = input.shape;
    std::replace(assumed.begin(), assumed.end(), int64_t(-1), int64_t(1));
    const std::string key = notes.shapes.empty() ? input.port->name : input.name;
    bool alwaysGiven = true;
    for (const Ranges &profile : notes.shapes.empty() ? std::vector<Ranges>{hintsFor(input)} : notes.shapes) {
      input.ranges.push_back(profile.count(key) ? profile.at(key) : Range{{assumed, assumed, assumed}});
      alwaysGiven = alwaysGiven && profile.count(key);
    }
    if (!alwaysGiven) return;

    input.shape = input.ranges[0][0];
    for (const Range &range : input.ranges)
      for (const Shape &shape : range)
        for (size_t axis = 0; axis < input.shape.size(); axis++)
          if (shape.at(axis) != input.shape[axis]) input.shape[axis] = -1;
  }

  // An engine that was built without profiles may have Stoker's own hints.
  Ranges hintsFor(const Binding &input) const {
    if (isKnown(input.shape)) return {};
    const Owned<stoker_bytes> report = obtain<stoker_bytes>(stoker_engine_inspect, handle.get());
    return Notes::readRanges(JsonReader::read(stoker_bytes_data(report.get()))["options"]["shapes"]);
  }

  std::atomic<Family> lastQuery_{Family::kName}, lastTypeQuery_{Family::kNone};
  std::atomic<bool> usesIndices_{false}, askedTypeByIndex_{false};
};

}  // namespace stoker_tensorrt
