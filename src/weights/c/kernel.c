/* One spatial axis. A dense layer, and the height of a 1-D convolution, have a span of 1. */
typedef struct {
    int32_t span, stride, dilation, pad_before, pad_after;
} axis_t;

typedef struct {
    const uint8_t *weights;
    const int32_t *bias;
    int32_t groups, inputs_per_group, outputs_per_group;
    axis_t y, x;
    uint16_t mantissa; /* the layer's scale is mantissa / 2^shift */
    uint8_t shift;
    uint8_t relu;
    uint8_t rows_start_on_bytes;
    int8_t pad_value;
} layer_t;

/* A place in a stream of 4-bit codes: zeros to pass over (2 bits), sign, magnitude. */
typedef struct {
    const uint8_t *byte;
    uint8_t low_half;
    uint8_t code;
    uint8_t left; /* the weights that `code` still stands for */
} reader_t;

/* The next weight times `value`, by a shift of its magnitude. */
static int32_t next_product(reader_t *reader, int8_t value) {
    uint32_t magnitude = (uint32_t)(value < 0 ? -value : value);
    if (reader->left == 0) {
        reader->code = (uint8_t)(reader->low_half ? *reader->byte++ & 15u : *reader->byte >> 4);
        reader->low_half ^= 1u;
        reader->left = (uint8_t)((reader->code >> 2) + 1u);
    }
    if (--reader->left != 0) {
        return 0;
    }
    if (reader->code & 1u) {
        magnitude <<= 3;
    }
    return ((reader->code & 2u) != 0) != (value < 0) ? -(int32_t)magnitude : (int32_t)magnitude;
}

/* A product as a sum of shifts. */
static uint64_t times(uint64_t value, uint32_t factor) {
    uint64_t sum = 0;
    for (; factor != 0; factor >>= 1, value <<= 1) {
        if (factor & 1u) {
            sum += value;
        }
    }
    return sum;
}

/* Scales with halves rounded away from zero, then applies the ReLU and saturates. */
static int8_t rescale(const layer_t *layer, int32_t sum) {
    uint64_t scaled = times((uint64_t)(sum < 0 ? -sum : sum), layer->mantissa);
    scaled = (scaled + ((uint64_t)1 << (layer->shift - 1))) >> layer->shift;
    if (sum >= 0) {
        return (int8_t)(scaled > 127 ? 127 : scaled);
    }
    return (int8_t)(layer->relu ? 0 : scaled > 128 ? -128 : -(int32_t)scaled);
}

/* The input's extents, and the distances in it that loops step by. */
typedef struct {
    int32_t height, width;
    size_t plane, dilated_row;
} extent_t;

/* One output value. `row` is `top` times the width; being unsigned, it may wrap above the input. */
static int32_t window_sum(const layer_t *layer, reader_t *reader, const int8_t *input, const extent_t *size, int32_t top, size_t row, int32_t left) {
    int32_t sum = 0, channel, y, x;
    for (channel = 0; channel < layer->inputs_per_group; ++channel, input += size->plane) {
        size_t at = row;
        for (y = top; y < top + layer->y.span; y += layer->y.dilation, at += size->dilated_row) {
            for (x = left; x < left + layer->x.span; x += layer->x.dilation) {
                int inside = y >= 0 && y < size->height && x >= 0 && x < size->width;
                sum += next_product(reader, inside ? input[at + (size_t)x] : layer->pad_value);
            }
        }
    }
    return sum;
}

static int run(const layer_t *layer, const int8_t *input, int32_t height, int32_t width, int8_t *output) {
    const int32_t *bias = layer->bias;
    reader_t reader = {0, 0, 0, 0};
    extent_t size;
    size_t strided_row, first_row;
    int32_t group, channel, top, left, last_top, last_left;
    if (height < 1 || width < 1 || height > POT5_MOST_EXTENT || width > POT5_MOST_EXTENT) {
        return -1;
    }
    last_top = height + layer->y.pad_after - layer->y.span;
    last_left = width + layer->x.pad_after - layer->x.span;
    if (last_top < -layer->y.pad_before || last_left < -layer->x.pad_before) {
        return -1;
    }
    size.height = height;
    size.width = width;
    size.plane = (size_t)times((uint64_t)width, (uint32_t)height);
    size.dilated_row = (size_t)times((uint64_t)width, (uint32_t)layer->y.dilation);
    strided_row = (size_t)times((uint64_t)width, (uint32_t)layer->y.stride);
    first_row = (size_t)0 - (size_t)times((uint64_t)width, (uint32_t)layer->y.pad_before);
    reader.byte = layer->weights;
    for (group = 0; group < layer->groups; ++group) {
        for (channel = 0; channel < layer->outputs_per_group; ++channel, ++bias) {
            const reader_t start = reader;
            size_t row = first_row;
            for (top = -layer->y.pad_before; top <= last_top; top += layer->y.stride, row += strided_row) {
                for (left = -layer->x.pad_before; left <= last_left; left += layer->x.stride) {
                    reader = start;
                    *output++ = rescale(layer, *bias + window_sum(layer, &reader, input, &size, top, row, left));
                }
            }
            if (layer->rows_start_on_bytes) {
                reader.byte += reader.low_half;
                reader.low_half = reader.left = 0;
            }
        }
        input += (size_t)times(size.plane, (uint32_t)layer->inputs_per_group);
    }
    return 0;
}
