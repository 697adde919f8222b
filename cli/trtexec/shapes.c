#include <limits.h>

#include "common/process.h"
#include "trtexec/trtexec.h"

#define SHAPES "NAME:1x3x8x8,..."
static flag shapes = {.name = "shapes", .placeholder = SHAPES, .help = "To run at; alone, also to build for."};
static flag min_shapes = {
    .name = "minShapes", .placeholder = SHAPES, .help = "The smallest to tune for.", .repeats = true};
static flag opt_shapes = {.name = "optShapes", .placeholder = SHAPES, .help = "The usual ones.", .repeats = true};
static flag max_shapes = {
    .name = "maxShapes", .placeholder = SHAPES, .help = "The largest. Others still run.", .repeats = true};
static flag profile = {
    .name = "profile", .placeholder = "N", .help = "Begins one of several sets of those three.", .repeats = true};
static flag use_profile = {
    .name = "useProfile", .placeholder = "N", .help = "The set to tune for and run. Default: 0."};
const flag_group shape_flags =
    FLAG_GROUP("Shapes", &shapes, &min_shapes, &opt_shapes, &max_shapes, &profile, &use_profile);

static const flag *const shape_lists[] = {&shapes, &opt_shapes, &min_shapes, &max_shapes};

// Profiles are counted here in the order of the command line.
static size_t profile_count(void) { return is_given(&profile) ? profile.given.count : 1; }

static size_t chosen_profile(void) {
  const int64_t wanted = flag_integer(&use_profile, 0, INT_MAX, 0);
  for (size_t i = 0; i < profile.given.count; i++)
    if (parse_integer(&profile, profile.given.items[i], 0, INT_MAX) == wanted) return i;
  if (is_given(&profile)) fail_usage("Name one with --useProfile.", "there is no profile %d", (int)wanted);
  return 0;
}

void check_profiles(void) {
  chosen_profile();
  for (size_t i = 1; i < COUNT_OF(shape_lists); i++) {
    if (!is_given(shape_lists[i]) || shape_lists[i]->given.count == profile_count()) continue;
    fail_usage("Begin each profile with --profile=N, and give each the same flags.", "--%s is given %s, for %s",
               shape_lists[i]->name, counted(shape_lists[i]->given.count, "time"), counted(profile_count(), "profile"));
  }
}

static shape shape_in(const flag *list, size_t position, const char *input, shape otherwise) {
  if (!is_given(list)) return otherwise;
  flag part = *list;
  part.given = (strings){list->given.items + (list->repeats ? position : 0), 1};
  const char *text = look_up(parse_named_list(&part), input);
  return text ? parse_shape(list, text) : otherwise;
}

shape requested_shape(const char *input) {
  shape found = {.rank = -1};
  for (size_t i = 0; i < COUNT_OF(shape_lists) && found.rank < 0; i++)
    found = shape_in(shape_lists[i], chosen_profile(), input, found);
  return found;
}

stoker_shape_hint shape_hint(const char *input) {
  const shape usual = shape_in(&opt_shapes, chosen_profile(), input, requested_shape(input));
  if (usual.rank < 0) return (stoker_shape_hint){input, .rank = -1};
  int64_t *smallest = NEW_ARRAY(int64_t, usual.rank), *largest = NEW_ARRAY(int64_t, usual.rank);
  for (size_t i = 0; i < profile_count(); i++) {
    const shape opt = shape_in(&opt_shapes, i, input, usual);
    const shape min = shape_in(&min_shapes, i, input, opt), max = shape_in(&max_shapes, i, input, opt);
    if (min.rank != usual.rank || max.rank != usual.rank)
      fail_usage("Give them one rank.", "the shapes for input '%s' differ in rank", escaped(input));
    for (int axis = 0; axis < usual.rank; axis++) {
      if (!i || min.dims[axis] < smallest[axis]) smallest[axis] = min.dims[axis];
      if (!i || max.dims[axis] > largest[axis]) largest[axis] = max.dims[axis];
    }
  }
  return (stoker_shape_hint){input, usual.rank, smallest, usual.dims, largest};
}

void check_shape_names(const stoker_engine *engine) {
  for (size_t i = 0; i < COUNT_OF(shape_lists); i++) check_names(parse_named_list(shape_lists[i]), input_names(engine));
}
