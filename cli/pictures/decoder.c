#include "pictures/decoder.h"

#include <magick/api.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_PIXELS = 1 << 28 };

// libjpeg paints lost data grey, with only a warning. Its other warnings, and libpng's, are about oddities that cameras
// and editors do write.
static bool has_lost_data(const ExceptionInfo *problem) {
  static const char *const losses[] = {"remature end", "bad Huffman code", "instead of RST"};
  for (size_t i = 0; problem->reason && i < sizeof losses / sizeof *losses; i++) {
    if (strstr(problem->reason, losses[i])) return true;
  }
  return problem->severity >= ErrorException;
}

static const unsigned char *find_png_chunk(const unsigned char *png, size_t size, const char *name, size_t *length) {
  enum { SIGNATURE = 8, FRAME = 12 };
  for (size_t start = SIGNATURE; start + FRAME <= size; start += FRAME + *length) {
    const unsigned char *chunk = png + start;
    *length = (size_t)chunk[0] << 24 | (size_t)chunk[1] << 16 | (size_t)chunk[2] << 8 | chunk[3];
    if (*length <= size - start - FRAME && !memcmp(chunk + 4, name, 4)) return chunk + 8;
  }
  return NULL;
}

// GraphicsMagick reads EXIF data only as JPEG wraps it, and leaves a PNG's behind.
static void attach_exif(Image *image, const void *bytes, size_t size) {
  static const unsigned char wrapper[6] = "Exif\0";
  size_t length;
  const unsigned char *exif = GetImageProfile(image, "EXIF", &length);
  if (!exif && !strcmp(image->magick, "PNG")) exif = find_png_chunk(bytes, size, "eXIf", &length);
  if (!exif || length < sizeof wrapper || !memcmp(exif, wrapper, sizeof wrapper)) return;
  unsigned char *wrapped = malloc(sizeof wrapper + length);
  if (!wrapped) return;
  memcpy(wrapped, wrapper, sizeof wrapper);
  memcpy(wrapped + sizeof wrapper, exif, length);
  SetImageProfile(image, "EXIF", wrapped, sizeof wrapper + length);
  free(wrapped);
}

// Takes the image over.
static Image *turn_upright(Image *image, ExceptionInfo *problem) {
  const ImageAttribute *tag = GetImageAttribute(image, "EXIF:Orientation");
  const OrientationType orientation = tag ? (OrientationType)atoi(tag->value) : image->orientation;
  if (orientation <= TopLeftOrientation || orientation > LeftBottomOrientation) return image;
  Image *upright = AutoOrientImage(image, orientation, problem);
  DestroyImageList(image);
  return upright;
}

static Image *read_image(const char *format, const void *bytes, size_t size, ExceptionInfo *problem) {
  ImageInfo *request = CloneImageInfo(NULL);
  // Naming the format keeps the bytes from the coders that open other files or start programs.
  snprintf(request->magick, sizeof request->magick, "%s", format);
  snprintf(request->filename, sizeof request->filename, "%s:", format);
  request->subrange = 1;
  Image *image = BlobToImage(request, bytes, size, problem);
  DestroyImageInfo(request);
  if (!image) return NULL;
  if (image->exception.severity > problem->severity) CopyException(problem, &image->exception);
  attach_exif(image, bytes, size);
  return turn_upright(image, problem);
}

const char *stoker_decode_picture(const char *format, const void *bytes, size_t size,
                                  void *(*allocate)(size_t count, size_t size), pixels *picture) {
  static char reason[MaxTextExtent];
  ExceptionInfo problem;
  GetExceptionInfo(&problem);
  InitializeMagickEx(NULL, MAGICK_OPT_NO_SIGNAL_HANDER, &problem);
  SetMagickResourceLimit(PixelsResource, MOST_PIXELS);
  SetMagickResourceLimit(ThreadsResource, 1);

  Image *image = read_image(format, bytes, size, &problem);
  bool decoded = image && !has_lost_data(&problem) && TransformColorspace(image, RGBColorspace);
  if (decoded) {
    uint16_t *samples = allocate(image->columns * image->rows, SAMPLES_PER_PIXEL * sizeof *samples);
    *picture = (pixels){samples, (int)image->columns, (int)image->rows};
    if (!image->matte) SetImageOpacity(image, OpaqueOpacity);
    decoded = DispatchImage(image, 0, 0, image->columns, image->rows, "RGBA", ShortPixel, samples, &problem);
  }
  snprintf(reason, sizeof reason, "%s", problem.reason ? problem.reason : "it holds no image");
  if (image) DestroyImageList(image);
  DestroyExceptionInfo(&problem);
  return decoded ? NULL : reason;
}
