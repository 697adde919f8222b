// A window as the stage gives it, and a convolution straight from its definition.
#pragma once

// The input pixel that a tap of an output pixel meets, counted within one image; -1 if it is padding.
INLINE Index pixel_under(const Params &p, Index pixel, int tap) {
  constexpr int size[] = GIVEN_WINDOW, stride[] = GIVEN_STRIDE, dilation[] = GIVEN_DILATION;
  const Index before[] = GIVEN_BEFORE, inputs[] = GIVEN_INPUTS, outputs[] = GIVEN_OUTPUTS;
  Index found = 0, scale = 1;
  bool inside = true;
  UNROLLED (int i = GIVEN_RANK - 1; i >= 0; i--) {
    const Index here = pixel % outputs[i], shift = tap % size[i] * dilation[i] - before[i];
    const Index there = GIVEN_TRANSPOSED ? (here - shift) / stride[i] : here * stride[i] + shift;
    inside &= there >= 0 && there < inputs[i] && (!GIVEN_TRANSPOSED || (here - shift) % stride[i] == 0);
    found += there * scale;
    scale *= inputs[i];
    pixel /= outputs[i];
    tap /= size[i];
  }
  return inside ? found : -1;
}

#ifdef GROUP_FILTERS
// One filter at N pixels in a row, which share each load of a weight. Those past the image's end mean nothing.
template <class T, int N>
INLINE Vec<T, N> convolve_directly(const Params &p, Index image, Index first_pixel, Index filter) {
  const Index first_channel = filter / GROUP_FILTERS * GROUP_CHANNELS;
  Vec<T, N> sums = {};
  ROLLED (int tap = 0; tap < GIVEN_TAPS; tap++) {
    Index from[N];
    UNROLLED (int i = 0; i < N; i++) from[i] = pixel_under(p, first_pixel + i, tap);
    ROLLED (Index c = 0; c < GROUP_CHANNELS; c++) {
      const T weight = Filters::run(p, filter, tap, c)[0];
      UNROLLED (int i = 0; i < N; i++)
        if (from[i] >= 0)
          sums[i] =
              fn_add(sums[i], fn_mul(T(Image::run(p, image, from[i], first_channel + c)[0]) - T(ZERO_POINT), weight));
    }
  }
  return sums;
}
#endif
