// The limits are those that cuda.h documents.
#include "tensor_map.h"

#define REQUIRE(condition) ((condition) ? (void)0 : fault("a tensor map breaks the rule %s", #condition))

enum { MAGIC = 0x70616D54 };
static const ptx_type data_types[] = {
    {UNSIGNED, 8, false}, {UNSIGNED, 16, false}, {UNSIGNED, 32, false}, {SIGNED, 32, false}, {UNSIGNED, 64, false},
    {SIGNED, 64, false},  {HALF, 16, false},     {FLOAT, 32, false},    {DOUBLE, 64, false}, {BFLOAT, 16, false},
    {FLOAT, 32, false},   {TF32, 32, false},     {TF32, 32, false}};

void tensor_map_check(const tensor_map *map) {
  if (map->magic != MAGIC) fault("this is not a tensor map");
}

static void tensor_map_set_address(tensor_map *map, void *address) {
  tensor_map_check(map);
  REQUIRE(address && (uintptr_t)address % 16 == 0);
  map->address = (uintptr_t)address;
}

static void encode(tensor_map *map, const tensor_description *t, uint32_t inner) {
  REQUIRE(simulated_device()->sm >= 90);
  REQUIRE((uintptr_t)map % 64 == 0);
  REQUIRE(t->data_type < (unsigned)COUNT(data_types) && t->rank >= 1 && t->rank <= 5);
  REQUIRE(t->swizzle <= 3 && t->promotion <= 3 && t->fill <= is_float(data_types[t->data_type]));
  if (t->interleave) fault("interleaved tensor maps are not modelled");
  memset(map, 0, 128);
  *map = (tensor_map){
      .magic = MAGIC, .rank = t->rank, .data_type = t->data_type, .span = 16 << t->swizzle, .fills_nan = t->fill};
  tensor_map_set_address(map, t->address);
  map->strides[0] = type_bytes(data_types[t->data_type]);
  for (unsigned i = 0; i < t->rank; i++) {
    REQUIRE(t->sizes[i] >= 1 && t->sizes[i] <= 1ull << 32);
    REQUIRE(t->steps[i] >= 1 && t->steps[i] <= 8);
    REQUIRE(i == 0 || (t->strides[i - 1] % 16 == 0 && t->strides[i - 1] < 1ull << 40));
    map->last[i] = t->sizes[i] - 1;
    map->steps[i] = i ? t->steps[i] : 1;
    if (i) map->strides[i] = t->strides[i - 1];
  }
  const uint64_t inner_bytes = inner * map->strides[0];
  REQUIRE(inner >= 1 && inner <= 256 && inner_bytes % 16 == 0);
  REQUIRE(!t->swizzle || inner_bytes <= map->span);
  if (t->swizzle && inner_bytes < map->span) fault("a box narrower than its swizzle is not modelled");
  map->box[0] = inner;
}

void tensor_map_tiled(tensor_map *map, const tensor_description *t, const uint32_t *box) {
  encode(map, t, box[0]);
  for (unsigned i = 1; i < t->rank; i++) {
    REQUIRE(box[i] >= 1 && box[i] <= 256);
    map->box[i] = box[i];
  }
}

void tensor_map_im2col(tensor_map *map, const tensor_description *t, const int *lower, const int *upper,
                       uint32_t channels, uint32_t pixels) {
  encode(map, t, channels);
  REQUIRE(t->rank >= 3 && pixels >= 1 && pixels <= 1024);
  const int corner_limit = t->rank == 3 ? 32768 : t->rank == 4 ? 128 : 16;
  for (unsigned i = 0; i < t->rank - 2; i++) {
    REQUIRE(lower[i] >= -corner_limit && lower[i] < corner_limit);
    REQUIRE(upper[i] >= -corner_limit && upper[i] < corner_limit);
    REQUIRE((int64_t)t->sizes[i + 1] + upper[i] - lower[i] > 0);
    map->lower[i] = (int16_t)lower[i], map->upper[i] = (int16_t)upper[i];
  }
  map->im2col = true;
  map->box[1] = pixels;
}

uint32_t tensor_box_bytes(const tensor_box *box) {
  const tensor_map *map = &box->map;
  uint32_t bytes = map->box[0] * map->strides[0];
  if (map->im2col) return bytes * map->box[1];
  for (int i = 1; i < map->rank; i++) bytes *= (map->box[i] + map->steps[i] - 1) / map->steps[i];
  return bytes;
}

void reduce_bytes(uint8_t *to, const uint8_t *from, size_t size, int reduction, ptx_type type) {
  if (reduction < 0) return (void)memcpy(to, from, size);
  for (size_t i = 0, step = type_bytes(type); i < size; i += step) {
    uint64_t old = 0, value = 0;
    memcpy(&old, to + i, step), memcpy(&value, from + i, step);
    memcpy(to + i, &(uint64_t){combine(reduction, type, old, value)}, step);
  }
}

static void check_start(const tensor_box *box, access_kind access) {
  const tensor_map *map = &box->map;
  if (box->start[0] * map->strides[0] % 16) fault("a box starts at element %d, not on 16 bytes", box->start[0]);
  for (int i = 0; i < map->rank; i++)
    if (access == WRITE && box->start[i] < 0)
      fault("a tensor store starts at the negative coordinate %d", box->start[i]);
  for (int i = 0; map->im2col && i < map->rank - 2; i++) {
    if (box->start[i + 1] < map->lower[i] || box->start[i + 1] > (int64_t)map->last[i + 1] + map->upper[i])
      fault("im2col starts at %d, outside its bounding box in dimension %d", box->start[i + 1], i + 1);
    if (box->offsets[i] >> (map->rank == 3 ? 16 : map->rank == 4 ? 8 : 5))
      fault("the im2col offset %d is too large", box->offsets[i]);
  }
}

// Moves to the box's next row: tiles wrap round within the box, im2col within the bounding box of all pixels.
static void next_row(const tensor_box *box, int64_t *position) {
  const tensor_map *map = &box->map;
  for (int i = 1; i < map->rank; i++) {
    position[i] += map->steps[i];
    if (i == map->rank - 1) return;
    if (position[i] <= (map->im2col ? (int64_t)map->last[i] + map->upper[i - 1] : box->start[i] + map->box[i] - 1))
      return;
    position[i] = map->im2col ? map->lower[i - 1] : box->start[i];
  }
}

void tensor_box_copy(const block *by, const tensor_box *box, uint8_t *image, access_kind access, int reduction) {
  const tensor_map *map = &box->map;
  const ptx_type type = data_types[map->data_type];
  const int64_t size = type_bytes(type), bytes = tensor_box_bytes(box);
  check_start(box, access);
  if (access == READ) memset(image, map->fills_nan ? POISON : 0, bytes);

  int64_t position[5];
  for (int i = 0; i < 5; i++) position[i] = box->start[i];
  const int64_t first = position[0] < 0 ? 0 : position[0],
                end = position[0] + map->box[0] <= map->last[0] ? position[0] + map->box[0] : map->last[0] + 1ll;
  for (uint8_t *row = image; row < image + bytes; row += map->box[0] * size, next_row(box, position)) {
    uint64_t address = map->address + first * size;
    bool inside = first < end;
    for (int i = 1; i < map->rank; i++) {
      const int64_t coordinate = position[i] + (i < map->rank - 1 ? box->offsets[i - 1] : 0);
      inside &= coordinate >= 0 && coordinate <= map->last[i];
      address += coordinate * map->strides[i];
    }
    if (!inside) continue;
    const size_t length = (end - first) * size;
    uint8_t *global = global_bytes(by, address, length, access), *part = row + (first - position[0]) * size;
    access == READ ? (void)memcpy(part, global, length) : reduce_bytes(global, part, length, reduction, type);
  }
  for (uint32_t *word = (uint32_t *)image; access == READ && type.kind == TF32 && (uint8_t *)word < image + bytes;
       word++)
    *word = narrow(as_float(*word), TF32, NEAREST, false);
}
