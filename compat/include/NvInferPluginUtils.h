// The structs in which programs keep the stock plugins' parameters. Part of Stoker; see docs/guides/tensorrt.md.
#pragma once

#include "NvInferRuntime.h"

namespace nvinfer1 {
namespace plugin {

enum class CodeTypeSSD : int32_t { CORNER, CENTER_SIZE, CORNER_SIZE, TF_CENTER };

struct DetectionOutputParameters {
  bool shareLocation, varianceEncodedInTarget;
  int32_t backgroundLabelId, numClasses, topK, keepTopK;
  float confidenceThreshold, nmsThreshold;
  CodeTypeSSD codeType;
  int32_t inputOrder[3];
  bool confSigmoid, isNormalized, isBatchAgnostic;
};

struct GridAnchorParameters {
  float minSize, maxSize, *aspectRatios;
  int32_t numAspectRatios, H, W;
  float variance[4];
};

struct NMSParameters {
  bool shareLocation;
  int32_t backgroundLabelId, numClasses, topK, keepTopK;
  float scoreThreshold, iouThreshold;
  bool isNormalized;
};

}  // namespace plugin
}  // namespace nvinfer1
