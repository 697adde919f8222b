// Creators for TensorRT's stock plugins, which are built-in operators here: a plugin is only its node's attributes.
#include <stdatomic.h>

#include "plugin.h"

typedef struct stock {
  stoker_trt_creator creator;
  int output_count;  // 0 if the field "numLayers" gives it
} stock;

typedef struct stock_plugin {
  arena *arena;
  atomic_int references;
  stoker_trt_plugin is;
  stoker_attribute *attributes;
} stock_plugin;

// It never changes, so a clone is the same one.
static const char *clone(void *self, const stoker_allocator *for_context, stoker_trt_plugin *copy) {
  stock_plugin *plugin = self;
  (void)for_context;
  plugin->references++;
  *copy = plugin->is;
  return NULL;
}

static void destroy(void *self) {
  stock_plugin *plugin = self;
  if (!--plugin->references) arena_destroy(plugin->arena);
}

static const stoker_trt_plugin_methods methods = {.clone = clone, destroy, .language = STOKER_TRT_STOCK};

const stoker_attribute *trt_stock_attributes(const stoker_trt_plugin *plugin) {
  return plugin->methods == &methods ? ((const stock_plugin *)plugin->self)->attributes : NULL;
}

// TensorRT's plugins read a field as the type that they declared, and programs often leave its type unknown.
static stoker_attribute convert_field(arena *arena, const stoker_trt_field *declared, const stoker_trt_field *given) {
  const stoker_type type =
      trt_field_element(given->type) ? trt_field_element(given->type) : trt_field_element(declared->type);
  const int count = MAX(given->length, 1);
  int64_t *integers = NEW_ARRAY(arena, int64_t, count);
  float *floats = NEW_ARRAY(arena, float, count);
  for (int i = 0; i < count; i++) {
    const scalar element = scalar_load(type, given->data, i);
    integers[i] = scalar_cast(type, STOKER_INT64, element).i;
    floats[i] = (float)scalar_cast(type, STOKER_FLOAT32, element).f;
  }
  const bool is_float = declared->type == FIELD_FLOAT32;
  return (stoker_attribute){declared->name, (size_t)count, .integers = is_float ? NULL : integers,
                            is_float ? floats : NULL};
}

static stoker_trt_plugin make_plugin(arena *arena, const stock *kind, const stoker_trt_field *fields, int count) {
  const stoker_trt_creator *creator = &kind->creator;
  stock_plugin *plugin = NEW(arena, stock_plugin);
  *plugin = (stock_plugin){
      arena,
      1,
      {&methods, plugin, creator->name, creator->version, "", creator->interface_kind, kind->output_count},
      NEW_ARRAY(arena, stoker_attribute, creator->field_count + 1)};
  stoker_attribute *next = plugin->attributes;
  for (const stoker_trt_field *declared = creator->fields; declared < creator->fields + creator->field_count;
       declared++) {
    const stoker_trt_field *given = NULL;
    for (int i = 0; i < count; i++)
      if (fields[i].name && fields[i].data && trt_same(fields[i].name, declared->name)) given = &fields[i];
    if (!given) continue;
    *next = convert_field(arena, declared, given);
    if (trt_same(declared->name, "numLayers")) plugin->is.output_count = (int32_t)next->integers[0];
    next++;
  }
  return plugin->is;
}

static const char *create(void *self, const char *layer, const stoker_trt_field *fields, int32_t count, bool restoring,
                          stoker_trt_plugin *plugin) {
  (void)layer;
  if (restoring) return "a stock plugin is restored with its engine, and not by its creator";
  stoker_error *error;
  CATCH_IN_NEW_ARENA(error, own, *plugin = make_plugin(own, self, fields, count));
  stoker_error_release(error);
  return error ? "there is not enough memory" : NULL;
}

#define I(name) \
  { #name, NULL, FIELD_INT32, 1 }
#define F(name) \
  { #name, NULL, FIELD_FLOAT32, 1 }
#define FIELD_LIST(list, ...) static const stoker_trt_field list[] = {__VA_ARGS__}

FIELD_LIST(batched_nms, I(shareLocation), I(backgroundLabelId), I(numClasses), I(topK), I(keepTopK), F(scoreThreshold),
           F(iouThreshold), I(isNormalized), I(clipBoxes), I(scoreBits), I(caffeSemantics));
FIELD_LIST(efficient_nms, F(score_threshold), F(iou_threshold), I(max_output_boxes), I(background_class),
           I(score_activation), I(class_agnostic), I(box_coding));
FIELD_LIST(ssd_nms, I(shareLocation), I(varianceEncodedInTarget), I(backgroundLabelId), I(numClasses), I(topK),
           I(keepTopK), F(confidenceThreshold), F(nmsThreshold), I(inputOrder), I(confSigmoid), I(isNormalized),
           I(codeType), I(scoreBits), I(isBatchAgnostic));
FIELD_LIST(proposal, I(input_height), I(input_width), I(rpn_stride), F(roi_min_size), F(nms_iou_threshold),
           I(pre_nms_top_n), I(post_nms_top_n), F(anchor_sizes), F(anchor_ratios));
FIELD_LIST(crop, I(crop_width), I(crop_height));
FIELD_LIST(grid_anchor, F(minSize), F(maxSize), F(aspectRatios), I(featureMapShapes), F(variance), I(numLayers));
FIELD_LIST(flatten_concat, I(axis), I(ignoreBatch));
FIELD_LIST(propose_roi, I(prenms_topk), I(keep_topk), F(fg_threshold), F(iou_threshold), I(image_size));
FIELD_LIST(multilevel_crop, I(pooled_size), I(image_size));
FIELD_LIST(detection, I(num_classes), I(keep_topk), F(score_threshold), F(iou_threshold), I(image_size));
FIELD_LIST(pyramid, I(fpn_scale), I(pooled_size), I(image_size), I(roi_coords_absolute), I(roi_coords_swap),
           I(roi_coords_plusone), I(roi_coords_transform), I(sampling_ratio), I(legacy));
FIELD_LIST(deform_conv, I(stride), I(padding), I(dilation), I(group), I(deformable_group));
FIELD_LIST(roi_align, I(coordinate_transformation_mode), I(mode), I(output_height), I(output_width), I(sampling_ratio),
           F(spatial_scale));
FIELD_LIST(group_norm, F(eps), I(num_groups));
FIELD_LIST(instance_norm, F(epsilon), F(scales), F(bias), I(relu), F(alpha));
FIELD_LIST(resize, F(scale));
FIELD_LIST(clip, F(clipMin), F(clipMax));
FIELD_LIST(leaky_relu, F(negSlope));
FIELD_LIST(normalize, F(weights), I(acrossSpatial), I(channelShared), I(nbWeights), F(eps));
FIELD_LIST(reorg, I(stride));
FIELD_LIST(voxels, I(max_num_points_per_voxel), I(max_voxels), F(point_cloud_range), I(voxel_feature_num),
           F(voxel_size));
FIELD_LIST(pillars, I(dense_shape));
FIELD_LIST(boxes_3d, F(point_cloud_range), I(num_dir_bins), F(dir_offset), F(dir_limit_offset), F(anchor_bottom_height),
           F(anchors), F(score_thresh));

#define STOCK(name, version, fields, count, outputs) \
  { {name, version, "", STOKER_TRT_DYNAMIC_V2, count, fields, create, NULL, STOKER_TRT_STOCK}, outputs }
#define WITH(fields) fields, COUNT_OF(fields)
#define PLUGIN(name, version, ...) STOCK(name, version, __VA_ARGS__)

static stock stocks[] = {
    PLUGIN("BatchTilePlugin_TRT", "1", NULL, 0, 1),
    PLUGIN("BatchedNMSDynamic_TRT", "1", WITH(batched_nms), 4),
    PLUGIN("BatchedNMS_TRT", "1", WITH(batched_nms), 4),
    PLUGIN("Clip_TRT", "1", WITH(clip), 1),
    PLUGIN("CoordConvAC", "1", NULL, 0, 1),
    PLUGIN("CropAndResize", "1", WITH(crop), 1),
    PLUGIN("CropAndResizeDynamic", "1", WITH(crop), 1),
    PLUGIN("DecodeBbox3DPlugin", "1", WITH(boxes_3d), 2),
    PLUGIN("EfficientNMS_TRT", "1", WITH(efficient_nms), 4),
    PLUGIN("FlattenConcat_TRT", "1", WITH(flatten_concat), 1),
    PLUGIN("GenerateDetection_TRT", "1", WITH(detection), 1),
    PLUGIN("GridAnchorRect_TRT", "1", WITH(grid_anchor), 0),
    PLUGIN("GridAnchor_TRT", "1", WITH(grid_anchor), 0),
    PLUGIN("GroupNormalizationPlugin", "1", WITH(group_norm), 1),
    PLUGIN("InstanceNormalization_TRT", "1", WITH(instance_norm), 1),
    PLUGIN("InstanceNormalization_TRT", "2", WITH(instance_norm), 1),
    PLUGIN("InstanceNormalization_TRT", "3", WITH(instance_norm), 1),
    PLUGIN("LReLU_TRT", "1", WITH(leaky_relu), 1),
    PLUGIN("ModulatedDeformConv2d", "1", WITH(deform_conv), 1),
    PLUGIN("MultilevelCropAndResize_TRT", "1", WITH(multilevel_crop), 1),
    PLUGIN("MultilevelProposeROI_TRT", "1", WITH(propose_roi), 1),
    PLUGIN("MultiscaleDeformableAttnPlugin_TRT", "1", NULL, 0, 1),
    PLUGIN("NMSDynamic_TRT", "1", WITH(ssd_nms), 2),
    PLUGIN("NMS_TRT", "1", WITH(ssd_nms), 2),
    PLUGIN("Normalize_TRT", "1", WITH(normalize), 1),
    PLUGIN("PillarScatterPlugin", "1", WITH(pillars), 1),
    PLUGIN("Proposal", "1", WITH(proposal), 1),
    PLUGIN("ProposalDynamic", "1", WITH(proposal), 1),
    PLUGIN("PyramidROIAlign_TRT", "1", WITH(pyramid), 1),
    PLUGIN("ROIAlign_TRT", "1", WITH(roi_align), 1),
    PLUGIN("Reorg_TRT", "1", WITH(reorg), 1),
    PLUGIN("Reorg_TRT", "2", WITH(reorg), 1),
    PLUGIN("ResizeNearest_TRT", "1", WITH(resize), 1),
    PLUGIN("SpecialSlice_TRT", "1", NULL, 0, 1),
    PLUGIN("VoxelGeneratorPlugin", "1", WITH(voxels), 3),
};

// The registry's lock is held.
const stoker_trt_creator *trt_stock_creator(int index) {
  if (index >= COUNT_OF(stocks)) return NULL;
  if (!stocks[index].creator.self) stocks[index].creator.self = &stocks[index];
  return &stocks[index].creator;
}
