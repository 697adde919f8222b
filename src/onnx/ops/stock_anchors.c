// TensorRT's stock plugins that make SSD's anchors. Their results are constants.
#include "onnx/ops/boxes.h"
#include "onnx/ops/stock.h"

enum { SQUARE_MAPS, RECTANGULAR_MAPS };
enum { FIRST_MAP_ANCHORS = 3 };

static double scale_of_map(const call *c, int map, int maps) {
  const double least = float_attribute(c, "minSize", 0.2), most = float_attribute(c, "maxSize", 0.95);
  return map == maps ? 1 : least + (most - least) * map / MAX(maps - 1, 1);
}

// [anchors,2]: widths and heights. The first map has three, of which one is small. The others have one for each aspect
// ratio, and then a square one between their scale and the next.
static value *anchor_sizes(const call *c, int map, int maps) {
  graph *g = c->g;
  const number_list ratios = required_numbers(c, "aspectRatios", 0);
  if (ratios.count < FIRST_MAP_ANCHORS) fail_invalid_model("attribute 'aspectRatios' must have at least 3 entries");
  const int count = map ? ratios.count + 1 : FIRST_MAP_ANCHORS;
  const double own = scale_of_map(c, map, maps);
  double *sizes = NEW_ARRAY(g->module->arena, double, 2 * count);
  for (int i = 0; i < count; i++) {
    const bool is_extra = i == ratios.count;
    const double scale = is_extra ? sqrt(own * scale_of_map(c, map + 1, maps)) : map || i ? own : 0.1;
    const double stretch = is_extra ? 1 : sqrt(ratios.items[i]);
    sizes[2 * i] = scale * stretch;
    sizes[2 * i + 1] = scale / stretch;
  }
  return split_axis(g, real_list(g, sizes, 2 * count), 0, ir_dim(g, count));
}

static value *anchors_of_map(const call *c, int map, int maps) {
  graph *g = c->g;
  const int per_map = c->variant == RECTANGULAR_MAPS ? 2 : 1;
  const double *sides = required_numbers(c, "featureMapShapes", per_map * maps).items + per_map * map;
  const double rows = sides[0], columns = sides[per_map - 1];
  if (!(rows >= 1 && columns >= 1 && rows * columns <= INT32_MAX))
    fail_invalid_model("attribute 'featureMapShapes' must hold the sizes of feature maps");
  value *centres = cell_centres(g, ir_dim(g, (int64_t)rows), ir_dim(g, (int64_t)columns));
  centres = ir_reverse(g, divide(g, centres, real_pair(g, rows, columns)), 2);
  value *boxes = corners_around(g, ir_unsqueeze(g, centres, 2), anchor_sizes(c, map, maps));
  value *variances = ir_broadcast(g, real_list(g, required_numbers(c, "variance", 4).items, 4), shape_of(boxes));
  return ir_concat(g, (value *[]){ir_along(g, boxes, 1, 3), ir_along(g, variances, 1, 3)}, 2, 0);
}

static value *grid_anchors(call *c) {
  const int64_t maps = positive_attribute(c, "numLayers", 6);
  if (maps > INT16_MAX || c->node->outputs.count > maps)
    fail_invalid_model("the node must have one output for each of 'numLayers'");
  for (int map = 1; map < c->node->outputs.count; map++) set_output(c, map, anchors_of_map(c, map, (int)maps));
  return anchors_of_map(c, 0, (int)maps);
}

static const operator_entry entries[] = {
    {"GridAnchorRect_TRT", grid_anchors, RECTANGULAR_MAPS},
    {"GridAnchor_TRT", grid_anchors, SQUARE_MAPS},
};
OPERATOR_FAMILY(stock_anchors, ANY_DOMAIN, entries);
