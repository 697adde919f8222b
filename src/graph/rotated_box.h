// The overlap of boxes at any angle. GPU kernels include this too, so it uses no other header.
#pragma once

// A box is so many numbers. Its width lies along (cosine, sine).
enum { BOX_X, BOX_Y, BOX_HALF_WIDTH, BOX_HALF_HEIGHT, BOX_COSINE, BOX_SINE, ROTATED_BOX_NUMBERS };

static inline float confined(float x, float limit) { return x < -limit ? -limit : x > limit ? limit : x; }

// The mean of a number that goes evenly from `from` to `to`, and is confined all the way.
static inline float confined_mean(float from, float to, float limit) {
  const float low = from < to ? from : to, high = from < to ? to : from;
  const float first = confined(low, limit), last = confined(high, limit);
  if (first == last) return first;
  return ((first - low) * first + (last - first) * (first + last) / 2 + (high - last) * last) / (high - low);
}

// In b's frame, what the two share is the area under a's edges, once each is confined to b.
static inline float rotated_iou(const float *a, const float *b) {
  const float dx = a[BOX_X] - b[BOX_X], dy = a[BOX_Y] - b[BOX_Y];
  const float reach = a[BOX_HALF_WIDTH] + a[BOX_HALF_HEIGHT] + b[BOX_HALF_WIDTH] + b[BOX_HALF_HEIGHT];
  if (!(dx * dx + dy * dy < reach * reach)) return 0;
  const float cosine = a[BOX_COSINE] * b[BOX_COSINE] + a[BOX_SINE] * b[BOX_SINE];
  const float sine = a[BOX_SINE] * b[BOX_COSINE] - a[BOX_COSINE] * b[BOX_SINE];
  float x[4], y[4], shared = 0;
  for (int i = 0; i < 4; i++) {
    const float along = i < 2 ? -a[BOX_HALF_WIDTH] : a[BOX_HALF_WIDTH];
    const float across = i % 3 ? a[BOX_HALF_HEIGHT] : -a[BOX_HALF_HEIGHT];
    x[i] = dx * b[BOX_COSINE] + dy * b[BOX_SINE] + along * cosine - across * sine;
    y[i] = dy * b[BOX_COSINE] - dx * b[BOX_SINE] + along * sine + across * cosine;
  }
  for (int i = 0; i < 4; i++) {
    const int next = (i + 1) % 4;
    const float start = confined(x[i], b[BOX_HALF_WIDTH]), end = confined(x[next], b[BOX_HALF_WIDTH]);
    if (start == end) continue;
    const float slope = (y[next] - y[i]) / (x[next] - x[i]);
    shared +=
        (end - start) * confined_mean(y[i] + slope * (start - x[i]), y[i] + slope * (end - x[i]), b[BOX_HALF_HEIGHT]);
  }
  const float both = 4 * (a[BOX_HALF_WIDTH] * a[BOX_HALF_HEIGHT] + b[BOX_HALF_WIDTH] * b[BOX_HALF_HEIGHT]);
  // Edges that cancel leave a trace of rounding, which a threshold of 0 must not see.
  return shared > 1e-6f * both ? shared / (both - shared) : 0;
}
