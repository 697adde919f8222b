// TensorRT's calibration cache is text: a line such as "TRT-8601-EntropyCalibration2", and then for each tensor one
// such as "name: 3c010a14", with the bits of the FP32 number that is its largest magnitude over 127.
//
// Where Stoker knows a tensor's columns or channels, the next line has the same scale, and what is known for its name.
// So a reader that skips the names that its model lacks skips that line. Its numbers are the bits of FP32s too:
//   [Stoker peaks] low high peak...
//   [Stoker columns] low high deviation (peak mean swing)...
#include <inttypes.h>
#include <math.h>

#include "base/boundary.h"
#include "base/size.h"
#include "calibrate/clips.h"

#define PEAKS_MARK "[Stoker peaks]"
#define COLUMNS_MARK "[Stoker columns]"

enum { SCALE_DIGITS = 8 };

// ---- Reading ----

static bool starts_with(span text, const char *prefix) {
  return text.size >= strlen(prefix) && !memcmp(text.data, prefix, strlen(prefix));
}

static span after(span text, size_t count) { return (span){(const char *)text.data + count, text.size - count}; }

static span without_last(span text, const char *these) {
  while (text.size && strchr(these, ((const char *)text.data)[text.size - 1])) text.size--;
  return text;
}

static _Noreturn void refuse_line(int number, const char *fault) {
  fail(STOKER_INVALID_ARGUMENT, "Each line should read `name: 3c010a14`. Delete the cache, and calibrate again.",
       "line %d of the calibration cache %s", number, fault);
}

static float from_digits(const char *text, size_t count) {
  static const char digits[] = "0123456789abcdef";
  uint32_t bits = 0;
  for (size_t i = 0; i < count; i++) bits = bits << 4 | (uint32_t)(strchr(digits, text[i] | ' ') - digits);
  float number;
  memcpy(&number, &bits, sizeof number);
  return number;
}

static size_t count_digits(const char *text) { return strspn(text, "0123456789abcdefABCDEF"); }

// Some writers leave out leading zeros, so a short number is known to be whole only if its line ends.
static float read_scale(const char *text, int number, bool line_ends) {
  text += strspn(text, " \t");
  const size_t count = count_digits(text);
  if (text[count] || count > SCALE_DIGITS) refuse_line(number, "has no scale of 8 hexadecimal digits");
  if (!count || (count < SCALE_DIGITS && !line_ends)) refuse_line(number, "is cut short");
  const float scale = from_digits(text, count);
  if (scale < 0) refuse_line(number, "has a negative scale");
  return scale;
}

static tensor_range read_line(arena *arena, span line, int number, bool line_ends) {
  if (memchr(line.data, 0, line.size) || memchr(line.data, '\r', line.size)) refuse_line(number, "is not text");
  char *name = arena_string(arena, line.data, line.size), *colon = strrchr(name, ':');
  if (!colon) refuse_line(number, line_ends ? "has no colon" : "is cut short");
  *colon = 0;
  const double magnitude = (double)read_scale(colon + 1, number, line_ends) * INT8_MAX;
  return (tensor_range){name, .low = -magnitude, .high = magnitude};
}

static float next_number(const char **text, int number, double least) {
  const bool is_whole = **text == ' ' && count_digits(*text + 1) == SCALE_DIGITS;
  const float found = is_whole ? from_digits(*text + 1, SCALE_DIGITS) : NAN;
  if (!isfinite(found) || found < least) refuse_line(number, "has a damaged list of columns");
  *text += 1 + SCALE_DIGITS;
  return found;
}

static tensor_range read_columns(arena *arena, const char *text, int number, const char *name) {
  const bool has_spreads = !strncmp(text, COLUMNS_MARK, strlen(COLUMNS_MARK));
  text += strlen(has_spreads ? COLUMNS_MARK : PEAKS_MARK);
  tensor_range clip = {name, .low = next_number(&text, number, -INFINITY)};
  clip.high = next_number(&text, number, clip.low);
  if (has_spreads) clip.deviation = next_number(&text, number, 0);
  while (*text) {
    PUSH(arena, clip.peaks, next_number(&text, number, 0));
    if (!has_spreads) continue;
    PUSH(arena, clip.means, next_number(&text, number, -INFINITY));
    PUSH(arena, clip.swings, next_number(&text, number, 0));
  }
  return clip;
}

static span check_start(span bytes) {
  if (starts_with(bytes, "\xff\xfe") || starts_with(bytes, "\xfe\xff") || (bytes.size > 1 && memchr(bytes.data, 0, 2)))
    fail(STOKER_INVALID_ARGUMENT, "Save it as UTF-8. PowerShell's `>` writes UTF-16.",
         "the calibration cache is in UTF-16, or is not text");
  if (starts_with(bytes, "\xef\xbb\xbf")) bytes = after(bytes, 3);
  if (!starts_with(bytes, "TRT-"))
    fail(STOKER_INVALID_ARGUMENT,
         "Give a calibration cache, whose first line is like TRT-8601-EntropyCalibration2, or calibrate again.", "%s",
         bytes.size ? "the calibration cache does not start with `TRT-`" : "the calibration cache is empty");
  return bytes;
}

range_list read_calibration_cache(arena *arena, span bytes) {
  range_list clips = {0};
  bytes = without_last(check_start(bytes), "");  // a program may count its string's terminator
  for (int number = 1; bytes.size; number++) {
    const char *end = memchr(bytes.data, '\n', bytes.size);
    const size_t length = end ? (size_t)(end - (const char *)bytes.data) : bytes.size;
    const span line = without_last((span){bytes.data, length}, " \t\r");
    bytes = after(bytes, length + (end != NULL));
    if (number == 1 && memchr(line.data, ':', line.size)) refuse_line(number, "runs into the next");
    if (number == 1 || !line.size) continue;
    const tensor_range clip = read_line(arena, line, number, end);
    if (starts_with(line, PEAKS_MARK) || starts_with(line, COLUMNS_MARK)) {
      // A scale that someone has changed is taken at its word.
      if (clips.count && LAST(clips).high == clip.high)
        LAST(clips) = read_columns(arena, clip.name, number, LAST(clips).name);
    } else if (isfinite((float)clip.high)) {  // else it held an infinity, and is not to be quantized
      PUSH(arena, clips, clip);
    }
  }
  if (!clips.count)
    fail(STOKER_INVALID_ARGUMENT, "Delete it, and calibrate again.", "the calibration cache holds no scales");
  return clips;
}

// ---- Writing ----

static void write_number(text *out, double number) {
  const float narrow = (float)number;
  uint32_t bits;
  memcpy(&bits, &narrow, sizeof bits);
  text_add(out, " %08" PRIx32, bits);
}

static void write_scale(text *out, const tensor_range *clip) {
  text_add(out, ":");
  write_number(out, fmax(fabs(clip->low), fabs(clip->high)) / INT8_MAX);
  text_add(out, "\n");
}

static void write_columns(text *out, const tensor_range *clip) {
  text_add(out, "%s", clip->means.count ? COLUMNS_MARK : PEAKS_MARK);
  write_number(out, clip->low);
  write_number(out, clip->high);
  if (clip->means.count) write_number(out, clip->deviation);
  for (int i = 0; i < clip->peaks.count; i++) {
    write_number(out, clip->peaks.items[i]);
    if (!clip->means.count) continue;
    write_number(out, clip->means.items[i]);
    write_number(out, clip->swings.items[i]);
  }
  write_scale(out, clip);
}

static stoker_bytes *write_cache(arena *own, range_list clips, const char *algorithm) {
  if (!clips.count)
    fail(STOKER_INVALID_ARGUMENT, "Build it with samples (--calibrate, `calibration`).",
         "the engine is not calibrated");
  if (strpbrk(algorithm, ":\r\n"))
    fail(STOKER_INVALID_ARGUMENT, "Give one word, such as MinMaxCalibration.", "'%s' names no algorithm", algorithm);
  text out = {.arena = own};
  text_add(&out, "TRT-100800-%s\n", algorithm);
  EACH (clip, clips) {
    if (strpbrk(clip.name, "\r\n")) continue;
    text_add(&out, "%s", clip.name);
    write_scale(&out, &clip);
    if (clip.peaks.count) write_columns(&out, &clip);
  }
  return bytes_create(own, (span){out.chars, out.length});
}

stoker_error *stoker_engine_calibration_cache(const stoker_engine *engine, const char *algorithm,
                                              stoker_bytes **cache) {
  REQUIRE_RESULT(cache);
  REQUIRE_ARGUMENT(engine);
  RETURN_CAUGHT_IN_NEW_ARENA(
      own, *cache = write_cache(own, engine->source.settings.clips, algorithm ? algorithm : "EntropyCalibration2"));
}
