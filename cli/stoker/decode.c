#include "stoker/decode.h"

#include <stdio.h>
#include <string.h>

#ifdef STOKER_HAVE_JPEG
#include <jpeglib.h>
// jerror.h needs jpeglib.h first.
#include <jerror.h>
#endif
#ifdef STOKER_HAVE_PNG
#include <png.h>
#endif

#include "common/process.h"

static bool is_png(file_contents file) { return file_starts_with(file, "\x89PNG"); }

bool is_picture(file_contents file) { return is_png(file) || file_starts_with(file, "\xFF\xD8\xFF"); }

#if defined(STOKER_HAVE_JPEG) || defined(STOKER_HAVE_PNG)

enum { MAX_PIXELS = 1 << 28, SAMPLES = 4 };

static _Noreturn void fail_damaged(const char *path, const char *problem) {
  fail(STOKER_INVALID_ARGUMENT, "Copy it again, or save it anew.", "cannot decode the picture '%s': %s", path, problem);
}

static uint16_t *allocate_pixels(const char *path, uint32_t width, uint32_t height, pixels *picture) {
  if ((uint64_t)width * height > MAX_PIXELS) {
    fail(STOKER_UNSUPPORTED, "Scale it down first.", "'%s' is %ux%u, more than %d pixels", path, (unsigned)height,
         (unsigned)width, MAX_PIXELS);
  }
  uint16_t *samples = NEW_ARRAY(uint16_t, (size_t)width * height * SAMPLES);
  *picture = (pixels){samples, (int)width, (int)height, SAMPLES, (ptrdiff_t)width * SAMPLES};
  return samples;
}

// EXIF data is a small TIFF file. Bytes beyond its end read as zero.
typedef struct exif {
  const uint8_t *data;
  size_t size;
} exif;

static uint32_t exif_number(exif exif, uint64_t position, int bytes) {
  uint32_t number = 0;
  for (int i = 0; i < bytes && position + (uint64_t)bytes <= exif.size; i++) {
    number |= (uint32_t)exif.data[position + (uint64_t)i] << 8 * (exif.data[0] == 'M' ? bytes - 1 - i : i);
  }
  return number;
}

static uint32_t exif_orientation(exif exif) {
  enum { ENTRY_SIZE = 12, ORIENTATION_TAG = 0x112 };
  uint64_t directory = exif_number(exif, 4, 4);
  for (uint64_t i = 0; i < exif_number(exif, directory, 2); i++) {
    uint64_t entry = directory + 2 + i * ENTRY_SIZE;
    if (exif_number(exif, entry, 2) == ORIENTATION_TAG) return exif_number(exif, entry + 8, 2);
  }
  return 1;
}

static pixels turn_upright(pixels p, exif exif) {
  uint32_t orientation = exif_orientation(exif);
  if (orientation < 1 || orientation > 8) return p;
  if (orientation >= 5) p = (pixels){p.origin, p.height, p.width, p.step_y, p.step_x};
  uint32_t corner = (orientation - 1) % 4;  // where the first pixel belongs, clockwise from the top left
  if (corner == 1 || corner == 2) {
    p.origin += (p.width - 1) * p.step_x;
    p.step_x = -p.step_x;
  }
  if (corner == 2 || corner == 3) {
    p.origin += (p.height - 1) * p.step_y;
    p.step_y = -p.step_y;
  }
  return p;
}

#endif

#if !defined(STOKER_HAVE_JPEG) || !defined(STOKER_HAVE_PNG)

static _Noreturn void fail_not_built(const char *path, const char *library) {
  fail(STOKER_UNSUPPORTED, format("Install %s-dev and build Stoker again, or give a .npy file.", library),
       "cannot read '%s': this command was built without %s", path, library);
}

#endif

#ifdef STOKER_HAVE_PNG

static void on_png_error(png_structp png, const char *message) { fail_damaged(png_get_error_ptr(png), message); }

// Its warnings are about colour profiles and other chunks that are of no use here.
static void on_png_warning(png_structp png, const char *message) { (void)png, (void)message; }

static void on_png_read(png_structp png, png_bytep destination, size_t size) {
  file_contents *rest = png_get_io_ptr(png);
  if (size > rest->size) png_error(png, "it is cut short");
  memcpy(destination, rest->data, size);
  rest->data += size;
  rest->size -= size;
}

static pixels decode_png(file_contents file) {
  png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, (void *)file.path, on_png_error, on_png_warning);
  png_infop info = png_create_info_struct(png);
  if (!info) fail_damaged(file.path, "libpng did not start");
  png_set_read_fn(png, &file, on_png_read);
  png_read_info(png, info);
  png_set_expand_16(png);
  png_set_gray_to_rgb(png);
  png_set_add_alpha(png, FULL_LEVEL, PNG_FILLER_AFTER);
  png_set_swap(png);
  int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);

  pixels picture;
  uint16_t *samples =
      allocate_pixels(file.path, png_get_image_width(png, info), png_get_image_height(png, info), &picture);
  while (passes--) {
    for (int y = 0; y < picture.height; y++) png_read_row(png, (png_bytep)(samples + y * picture.step_y), NULL);
  }
  png_read_end(png, info);
  for (uint16_t *pixel = samples; pixel < samples + picture.height * picture.step_y; pixel += SAMPLES) {
    for (int c = 0; c < 3; c++)
      pixel[c] = (uint16_t)(FULL_LEVEL - (uint32_t)(FULL_LEVEL - pixel[c]) * pixel[3] / FULL_LEVEL);
  }
#ifdef PNG_eXIf_SUPPORTED
  png_uint_32 size;
  png_bytep data;
  if (png_get_eXIf_1(png, info, &size, &data)) picture = turn_upright(picture, (exif){data, size});
#endif
  png_destroy_read_struct(&png, &info, NULL);
  return picture;
}

#else

static pixels decode_png(file_contents file) { fail_not_built(file.path, "libpng"); }

#endif

#ifdef STOKER_HAVE_JPEG

static void on_jpeg_error(j_common_ptr jpeg) {
  char message[JMSG_LENGTH_MAX];
  jpeg->err->format_message(jpeg, message);
  fail_damaged(jpeg->client_data, message);
}

// libjpeg would paint lost data grey, with only a warning.
static void on_jpeg_message(j_common_ptr jpeg, int level) {
  int code = jpeg->err->msg_code;
  bool data_lost =
      code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC;
  if (level < 0 && data_lost) on_jpeg_error(jpeg);
}

static exif find_exif(const struct jpeg_decompress_struct *jpeg) {
  static const char signature[6] = "Exif\0";
  for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next) {
    if (marker->data_length >= sizeof signature && !memcmp(marker->data, signature, sizeof signature)) {
      return (exif){marker->data + sizeof signature, marker->data_length - sizeof signature};
    }
  }
  return (exif){0};
}

static pixels decode_jpeg(file_contents file) {
  struct jpeg_error_mgr errors;
  struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = (void *)file.path};
  errors.error_exit = on_jpeg_error;
  errors.emit_message = on_jpeg_message;
  jpeg_create_decompress(&jpeg);
  jpeg_mem_src(&jpeg, file.data, (unsigned long)file.size);
  jpeg_save_markers(&jpeg, JPEG_APP0 + 1, 0xFFFF);
  jpeg_read_header(&jpeg, TRUE);
  bool inks = jpeg.num_components == 4;
  jpeg.out_color_space = inks ? JCS_CMYK : JCS_RGB;

  pixels picture;
  uint16_t *pixel = allocate_pixels(file.path, jpeg.image_width, jpeg.image_height, &picture);
  jpeg_start_decompress(&jpeg);
  JSAMPROW row = NEW_ARRAY(JSAMPLE, (size_t)picture.width * SAMPLES);
  int invert = inks && !jpeg.saw_Adobe_marker ? 255 : 0;  // Adobe's files store the light that an ink lets through
  for (int y = 0; y < picture.height; y++) {
    jpeg_read_scanlines(&jpeg, &row, 1);
    const JSAMPLE *from = row;
    for (int x = 0; x < picture.width; x++, from += jpeg.output_components, pixel += SAMPLES) {
      int light = inks ? from[3] ^ invert : 255;
      for (int c = 0; c < 3; c++) pixel[c] = (uint16_t)((from[c] ^ invert) * (FULL_LEVEL / 255) * light / 255);
    }
  }
  picture = turn_upright(picture, find_exif(&jpeg));
  jpeg_destroy_decompress(&jpeg);
  return picture;
}

#else

static pixels decode_jpeg(file_contents file) { fail_not_built(file.path, "libjpeg"); }

#endif

pixels decode_picture(file_contents file) { return is_png(file) ? decode_png(file) : decode_jpeg(file); }
