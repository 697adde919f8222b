#include "calibrate/histogram.h"

#include <math.h>

#include "base/size.h"

// ---- Counting ----

// Far enough from the smallest float for the bins' scale to be one.
enum { FIRST_EXPONENT = -100 };

histogram *histogram_create(arena *arena) {
  histogram *fresh = NEW(arena, histogram);
  fresh->low = INFINITY, fresh->high = -INFINITY, fresh->exponent = FIRST_EXPONENT;
  return fresh;
}

// Bins merge whole, so nothing is counted any worse than if the range had been known from the start.
static void make_room(histogram *in, float magnitude) {
  const int exponent = ilogbf(magnitude) + 1, shift = MIN(exponent - in->exponent, 30);
  uint64_t *bins = in->counts + 1;
  for (int position = 1; position < HISTOGRAM_BINS; position++) {
    bins[position >> shift] += bins[position];
    bins[position] = 0;
  }
  in->exponent = exponent;
}

// Stops at the first value that has no bin, and returns how many came before it.
static int64_t add_while_in_range(histogram *to, const float *values, int64_t count) {
  const float limit = ldexpf(1, to->exponent), scale = ldexpf(HISTOGRAM_BINS, -to->exponent);
  float low = to->low, high = to->high;
  int64_t position = 0;
  for (; position < count && fabsf(values[position]) < limit; position++) {
    const float x = values[position];
    low = low < x ? low : x;
    high = high > x ? high : x;
    to->counts[(int)(fabsf(x) * scale) + (fabsf(x) > 0)]++;
  }
  to->low = low, to->high = high;
  return position;
}

void histogram_add(histogram *to, const float *values, int64_t count) {
  for (int64_t position = 0;
       position < count && (position += add_while_in_range(to, values + position, count - position)) < count;) {
    if (isfinite(values[position]))
      make_room(to, values[position]);
    else
      position++;
  }
}

// ---- Choosing where to cut. Zeros aside, since every choice keeps them exact. ----

typedef struct spread {
  const uint64_t *bins;
  int used;   // up to the last that is not empty
  int codes;  // for magnitudes above 0
} spread;

static int cut_at_percentile(spread spread, double zeros, double percentile) {
  double total = zeros, beyond = 0;
  for (int position = 0; position < spread.used; position++) total += (double)spread.bins[position];
  int cut = spread.used;
  while (cut > 1 && (beyond += (double)spread.bins[cut - 1]) <= total * (100 - percentile) / 100) cut--;
  return cut;
}

static double times_log(double x) { return x > 0 ? x * log(x) : 0; }

// Over the bins before some bin.
typedef struct running_sums {
  double count, count_times_log;
  int filled;
} running_sums;

// The Kullback-Leibler divergence, times the count, of two histograms up to the cut: one as it is but with what lies
// beyond in its last bin, and one with each code's count spread evenly over those of its bins that are not empty.
static double divergence_at(spread spread, const running_sums *before, int cut) {
  const double beyond = before[spread.used].count - before[cut].count, last = (double)spread.bins[cut - 1];
  double sum = before[cut - 1].count_times_log + times_log(last + beyond);
  for (int code = 0; code < spread.codes; code++) {
    const running_sums *from = &before[code * cut / spread.codes], *to = &before[(code + 1) * cut / spread.codes];
    const bool is_last = code == spread.codes - 1;
    const double count = to->count - from->count, weight = count + (is_last ? beyond : 0);
    if (weight) sum -= weight * log(count / (to->filled - from->filled + (is_last && !last)));
  }
  return sum;
}

static int cut_for_least_divergence(arena *scratch, spread spread) {
  enum { STRIDE = 4 };
  running_sums *before = NEW_ARRAY(scratch, running_sums, spread.used + 1);
  for (int position = 0; position < spread.used; position++) {
    const double count = (double)spread.bins[position];
    before[position + 1] =
        (running_sums){before[position].count + count, before[position].count_times_log + times_log(count),
                       before[position].filled + (count > 0)};
  }
  double least = INFINITY;
  int best = spread.used;
  for (int cut = spread.used; cut >= 2 * spread.codes; cut -= STRIDE) {
    const double divergence = divergence_at(spread, before, cut);
    if (divergence < least) least = divergence, best = cut;
  }
  return best;
}

tensor_range histogram_clip(arena *parent, const histogram *histogram, const char *name, clip_method method) {
  spread magnitudes = {histogram->counts + 1, HISTOGRAM_BINS, histogram->low < 0 ? INT8_MAX : UINT8_MAX};
  while (magnitudes.used > 1 && !magnitudes.bins[magnitudes.used - 1]) magnitudes.used--;
  arena *scratch = arena_create(parent);
  const int cut = method.kind == CLIP_PERCENTILE
                      ? cut_at_percentile(magnitudes, (double)*histogram->counts, method.percentile)
                  : method.kind == CLIP_ENTROPY ? cut_for_least_divergence(scratch, magnitudes)
                                                : magnitudes.used;
  arena_destroy(scratch);
  const double limit = ldexp((double)cut / HISTOGRAM_BINS, histogram->exponent);
  return (tensor_range){name, .low = fmin(fmax(histogram->low, -limit), limit),
                        .high = fmax(fmin(histogram->high, limit), -limit)};
}

// ---- The option ----

// Not strtod, which follows the program's locale. NaN unless the text is digits, with at most one point.
static double parse_decimal(const char *text) {
  double digits = 0, divisor = 0;
  for (; *text; text++) {
    if (*text == '.' && !divisor)
      divisor = 1;
    else if (*text >= '0' && *text <= '9')
      digits = digits * 10 + (*text - '0'), divisor *= 10;
    else
      return NAN;
  }
  return divisor ? digits / divisor : digits;
}

clip_method parse_clip_method(const char *text) {
  static const char *const names[] = {"minmax", "percentile", "entropy"};
  static const char prefix[] = "percentile:";
  if (!text) return (clip_method){.kind = CLIP_MINMAX};
  for (int kind = 0; kind < COUNT_OF(names); kind++)
    if (!strcmp(text, names[kind])) return (clip_method){kind, 99.999};
  const double percentile = strncmp(text, prefix, strlen(prefix)) ? NAN : parse_decimal(text + strlen(prefix));
  if (!(percentile >= 50 && percentile <= 100))
    fail(STOKER_INVALID_ARGUMENT, "Use minmax, entropy, percentile, or percentile:P with P from 50 to 100.",
         "there is no calibration method '%s'", text);
  return (clip_method){CLIP_PERCENTILE, percentile};
}
