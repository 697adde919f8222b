#include "stoker/decode.h"

#include <string.h>

#include "common/process.h"
#include "common/system.h"

static bool has_bytes(file_contents file, size_t position, const char *bytes, size_t size) {
  return file.size >= position + size && !memcmp(file.data + position, bytes, size);
}

#define HAS(position, literal) has_bytes(file, position, literal, sizeof(literal) - 1)

// As in "P6\n640 480", or with a comment before the size.
static bool is_pnm(file_contents file) {
  const char *text = (const char *)file.data;
  if (text[0] != 'P' || text[1] < '1' || text[1] > '6') return false;
  const size_t spaces = strspn(text + 2, " \t\r\n");
  return spaces && strspn(text + 2 + spaces, "#0123456789");
}

static const char *picture_format(file_contents file) {
  if (HAS(0, "\x89PNG")) return "PNG";
  if (HAS(0, "\xFF\xD8\xFF")) return "JPEG";
  if (HAS(0, "RIFF") && HAS(8, "WEBP")) return "WEBP";
  if (HAS(0, "BM") && HAS(15, "\0\0\0")) return "BMP";
  if (HAS(0, "II*\0") || HAS(0, "MM\0*") || HAS(0, "II+\0") || HAS(0, "MM\0+")) return "TIFF";
  if (HAS(0, "GIF87a") || HAS(0, "GIF89a")) return "GIF";
  return is_pnm(file) ? "PNM" : NULL;
}

bool is_picture(file_contents file) { return picture_format(file); }

static picture_decoder *load_decoder(const char *path) {
  if (!STOKER_PICTURES) {
    fail(STOKER_UNSUPPORTED, "Give a .npy file, or build Stoker with GraphicsMagick and -DSTOKER_PICTURES=ON.",
         "cannot read '%s': this command was built without pictures", path);
  }
  const char *why;
  picture_decoder *decoder = (picture_decoder *)load_from_module(PICTURE_MODULE, "stoker_decode_picture", &why);
  if (!decoder) {
    fail(STOKER_UNSUPPORTED, "Install GraphicsMagick (libgraphicsmagick-q16-3 on Debian), or give a .npy file.",
         "cannot read '%s': the module for pictures does not load: %s", path, why);
  }
  return decoder;
}

static file_contents with_ending(file_contents file, const char *ending) {
  const size_t size = file.size + strlen(ending);
  uint8_t *data = memcpy(allocate(size + 1, 1), file.data, file.size);
  memcpy(data + file.size, ending, strlen(ending) + 1);
  return (file_contents){file.path, data, size};
}

static bool is_all_transparent(pixels picture) {
  for (size_t i = 0; i < (size_t)picture.width * (size_t)picture.height; i++) {
    if (picture.samples[i * SAMPLES_PER_PIXEL + 3]) return false;
  }
  return true;
}

static void lay_over_white(pixels picture) {
  uint16_t *end = picture.samples + (size_t)picture.width * (size_t)picture.height * SAMPLES_PER_PIXEL;
  for (uint16_t *pixel = picture.samples; pixel < end; pixel += SAMPLES_PER_PIXEL) {
    for (int c = 0; c < 3 && pixel[3] != FULL_LEVEL; c++)
      pixel[c] = (uint16_t)(FULL_LEVEL - (uint32_t)(FULL_LEVEL - pixel[c]) * pixel[3] / FULL_LEVEL);
  }
}

pixels decode_picture(file_contents file) {
  const char *kind = picture_format(file);
  // Some programs leave these off. With them added, the decoder complains only if data is missing.
  if (!strcmp(kind, "JPEG")) file = with_ending(file, "\xFF\xD9");
  if (!strcmp(kind, "PNM")) file = with_ending(file, "\n");
  pixels picture;
  const char *problem = load_decoder(file.path)(kind, file.data, file.size, allocate, &picture);
  if (problem && HAS(12, "VP8X") && HAS(30, "ANIM")) problem = "it is an animated WebP";
  if (problem) {
    fail(STOKER_INVALID_ARGUMENT, "Copy it again, save it anew as a PNG of at most 2^28 pixels, or give a .npy file.",
         "cannot decode the picture '%s': %s", file.path, problem);
  }
  // In most 32-bit BMP files the fourth byte is only padding.
  if (strcmp(kind, "BMP") != 0 || !is_all_transparent(picture)) lay_over_white(picture);
  return picture;
}
