// What a program told the builder beyond Stoker's options. It travels in the engine's metadata, in the form that the
// Python layer uses too.
#pragma once

#include <array>
#include <map>

#include "json.h"

namespace stoker_tensorrt {

using Range = std::array<Shape, 3>;  // min, opt and max
using Ranges = std::map<std::string, Range>;

struct Notes {
  std::map<std::string, std::string> names;  // the program's, by the model's
  std::vector<Ranges> shapes;                // for each profile
  std::vector<Ranges> values;                // of shape inputs, for each profile
  int32_t maxBatchSize = 1;

  static const char *key() { return "stoker.tensorrt"; }

  std::string json() const {
    const auto name = [](const std::pair<const std::string, std::string> &entry) {
      return jsonString(entry.first) + ":" + jsonString(entry.second);
    };
    return "{\"names\":" + jsonList("{}", names, name) + ",\"profiles\":" + jsonList("[]", shapes, writeRanges) +
           ",\"shape_inputs\":" + jsonList("[]", values, writeRanges) +
           ",\"max_batch_size\":" + std::to_string(maxBatchSize) + "}";
  }

  static Notes of(const stoker_engine *engine) {
    Json json;
    for (size_t i = 0; const stoker_property *property = stoker_engine_metadata(engine, i); i++)
      if (!std::strcmp(property->key, key())) json = JsonReader::read(property->value);
    Notes notes;
    for (const Json &name : json["names"].items) notes.names[name.key] = name.text;
    for (const Json &profile : json["profiles"].items) notes.shapes.push_back(readRanges(profile));
    for (const Json &profile : json["shape_inputs"].items) notes.values.push_back(readRanges(profile));
    if (!json["max_batch_size"].text.empty()) notes.maxBatchSize = json["max_batch_size"].as<int32_t>();
    return notes;
  }

  // From an object whose members each hold three shapes.
  static Ranges readRanges(const Json &object) {
    Ranges ranges;
    for (const Json &input : object.items)
      ranges[input.key] = {{input.items.at(0).asShape(), input.items.at(1).asShape(), input.items.at(2).asShape()}};
    return ranges;
  }

 private:
  static std::string writeShape(const Shape &shape) {
    return jsonList("[]", shape, [](int64_t size) { return std::to_string(size); });
  }

  static std::string writeRanges(const Ranges &ranges) {
    return jsonList("{}", ranges, [](const Ranges::value_type &entry) {
      return jsonString(entry.first) + ":" + jsonList("[]", entry.second, writeShape);
    });
  }
};

}  // namespace stoker_tensorrt
