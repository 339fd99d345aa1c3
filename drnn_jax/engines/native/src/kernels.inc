// The kernels, in the vector extensions of GCC and Clang. `instruction_sets.cpp` includes this file once for each
// instruction set, in a namespace that defines kName, kLanes (the floats in a register) and kSums (the registers that
// a product may fill with sums).

using Vector = float __attribute__((vector_size(kLanes * sizeof(float))));
using Bits = uint32_t __attribute__((vector_size(kLanes * sizeof(float))));
using Quad = float __attribute__((vector_size(4 * sizeof(float))));

constexpr int kVectorsInBlock = kBlock / kLanes;
constexpr int kTileRows = std::min(6, kSums / kVectorsInBlock);
constexpr int kPanel = 4 * kBlock;  // These columns stay in the cache while all the rows pass them.

inline Vector load(const float* values) {
  Vector vector;
  std::memcpy(&vector, values, sizeof vector);
  return vector;
}

inline void store(float* values, Vector vector) { std::memcpy(values, &vector, sizeof vector); }

inline Vector splat(float value) { return value - Vector{}; }

inline Vector maximum(Vector first, Vector second) { return first > second ? first : second; }

inline float sum_of_lanes(Vector vector) {
  Quad quads[kLanes / 4];
  std::memcpy(quads, &vector, sizeof vector);
  Quad sum = quads[0];
  for (int i = 1; i < kLanes / 4; ++i) sum += quads[i];
  return (sum[0] + sum[2]) + (sum[1] + sum[3]);
}

inline float largest_lane(Vector vector) {
  Quad quads[kLanes / 4];
  std::memcpy(quads, &vector, sizeof vector);
  Quad most = quads[0];
  for (int i = 1; i < kLanes / 4; ++i) most = most > quads[i] ? most : quads[i];
  return std::max(std::max(most[0], most[2]), std::max(most[1], most[3]));
}

// exp(x) = 2^n exp(r), where n is the whole number nearest to x / log 2. The rest, r, is small enough for Taylor's
// series to reach float32's precision. A NaN stays one.
inline Vector exp(Vector x) {
  x = maximum(splat(-80), x);
  x = splat(40) < x ? splat(40) : x;   // A sigmoid has long been flat there, and a product of two results stays finite.
  constexpr float kRounder = 3 << 22;  // Adding this leaves n in the lowest bits of the sum.
  const Vector rounded = x * 1.44269504f + kRounder;
  const Vector n = rounded - kRounder;
  const Vector r = x - n * 0.693359375f + n * 2.12194440e-4f;  // log 2 in two parts, the first with an exact product
  Vector series = r * (1.f / 720) + 1.f / 120;
  series = series * r + 1.f / 24;
  series = series * r + 1.f / 6;
  series = series * r + 0.5f;
  series = series * r + 1.f;
  series = series * r + 1.f;
  return series * Vector((Bits(rounded) + 127) << 23);
}

inline Vector sigmoid(Vector x) { return 1.f / (1.f + exp(-x)); }

inline Vector tanh(Vector x) { return 1.f - 2.f / (1.f + exp(x + x)); }

// Multiplies kRows rows by kBlocks blocks of columns, with all the sums in registers.
template <int kRows, int kBlocks>
void multiply_tile(const Matrix& matrix, const Row* rows, int column) {
  constexpr int kVectors = kBlocks * kVectorsInBlock;
  const size_t inputs = matrix.inputs;
  const float* weights = matrix.values + column * inputs;
  Vector sums[kRows][kVectors];
  UNROLLED for (int r = 0; r < kRows; ++r) {
    UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] = load(rows[r].addend + column + v * kLanes);
  }
  size_t i = 0;
  do {  // A matrix has at least one input. A loop that might not run would keep a copy of the sums in memory.
    Vector weight[kVectors];
    UNROLLED for (int v = 0; v < kVectors; ++v) {
      weight[v] = load(weights + (v / kVectorsInBlock * inputs + i) * kBlock + v % kVectorsInBlock * kLanes);
    }
    UNROLLED for (int r = 0; r < kRows; ++r) {
      UNROLLED for (int v = 0; v < kVectors; ++v) sums[r][v] += rows[r].input[i] * weight[v];
    }
  } while (++i < inputs);
  UNROLLED for (int r = 0; r < kRows; ++r) {
    float* output = rows[r].output + column;
    UNROLLED for (int v = 0; v < kVectors; ++v) store(output + v * kLanes, sums[r][v]);
  }
}

// Multiplies rows by the columns from `first` to `end`, kRows at a time. Fewer rows leave room for more columns.
template <int kRows>
void multiply_panel(const Matrix& matrix, const Row* rows, int count, int first, int end) {
  constexpr int kRoom = kSums / (kRows * kVectorsInBlock);
  constexpr int kBlocks = kRoom >= 4 ? 4 : kRoom >= 2 ? 2 : 1;
  for (; count >= kRows; count -= kRows, rows += kRows) {
    int column = first;
    for (; column + kBlocks * kBlock <= end; column += kBlocks * kBlock) {
      multiply_tile<kRows, kBlocks>(matrix, rows, column);
    }
    for (; column < end; column += kBlock) multiply_tile<kRows, 1>(matrix, rows, column);
  }
  if constexpr (kRows > 1) {
    if (count) multiply_panel<kRows - 1>(matrix, rows, count, first, end);
  }
}

void multiply(const Matrix& matrix, const Row* rows, int count) {
  for (int first = 0; first < matrix.outputs; first += kPanel) {
    multiply_panel<kTileRows>(matrix, rows, count, first, std::min(first + kPanel, matrix.outputs));
  }
}

// Returns sigmoid(gate) tanh(x), with one division.
inline Vector gated_tanh(Vector gate, Vector x) {
  const Vector growth = exp(x + x);
  return (growth - 1.f) / ((growth + 1.f) * (1.f + exp(-gate)));
}

void lstm(const float* from_input, const float* from_output, const float* old, float* state, int width) {
  for (int i = 0; i < width; i += kLanes) {
    const float* input = from_input + i;
    const float* output = from_output + i;
    const Vector added = gated_tanh(load(input) + load(output), load(input + 2 * width) + load(output + 2 * width));
    const Vector forget_gate = sigmoid(load(input + width) + load(output + width));
    store(state + width + i, forget_gate * load(old + width + i) + added);
  }
  // In one loop, the chain of dependent instructions would be too long for the processor to overlap its turns.
  for (int i = 0; i < width; i += kLanes) {
    const Vector output_gate = load(from_input + 3 * width + i) + load(from_output + 3 * width + i);
    store(state + i, gated_tanh(output_gate, load(state + width + i)));
  }
}

void gru(const float* from_input, const float* from_output, const float* old, float* state, int width) {
  for (int i = 0; i < width; i += kLanes) {
    const float* input = from_input + i;
    const float* output = from_output + i;
    const Vector reset = sigmoid(load(input) + load(output));
    const Vector update = sigmoid(load(input + width) + load(output + width));
    const Vector candidate = tanh(load(input + 2 * width) + reset * load(output + 2 * width));
    store(state + i, candidate + update * (load(old + i) - candidate));
  }
}

void add(const float* first, const float* second, float* output, int width) {
  for (int i = 0; i < width; i += kLanes) store(output + i, load(first + i) + load(second + i));
}

void tanh_of_sum(const float* first, const float* second, float* output, int width) {
  for (int i = 0; i < width; i += kLanes) store(output + i, tanh(load(first + i) + load(second + i)));
}

template <int kRows>
inline void dot_rows(const float* query, const float* rows, float* output, size_t width) {
  Vector sums[kRows] = {};
  for (size_t i = 0; i < width; i += kLanes) {
    UNROLLED for (int r = 0; r < kRows; ++r) sums[r] += load(query + i) * load(rows + r * width + i);
  }
  UNROLLED for (int r = 0; r < kRows; ++r) output[r] = sum_of_lanes(sums[r]);
}

void dots(const float* query, const float* rows, int count, float* output, int width) {
  for (; count >= 4; count -= 4, rows += 4 * width, output += 4) dot_rows<4>(query, rows, output, width);
  for (; count >= 2; count -= 2, rows += 2 * width, output += 2) dot_rows<2>(query, rows, output, width);
  if (count) dot_rows<1>(query, rows, output, width);
}

// Sums kVectors vectors of each row, from `column` on. Several sums hide the latency of each.
template <int kVectors>
inline void sum_columns(const float* weights, const float* const* rows, int count, const float* addend, float* output,
                        int column) {
  Vector sums[kVectors];
  UNROLLED for (int v = 0; v < kVectors; ++v) sums[v] = load(addend + column + v * kLanes);
  for (int row = 0; row < count; ++row) {
    UNROLLED for (int v = 0; v < kVectors; ++v) sums[v] += weights[row] * load(rows[row] + column + v * kLanes);
  }
  UNROLLED for (int v = 0; v < kVectors; ++v) store(output + column + v * kLanes, sums[v]);
}

void weighted_sum(const float* weights, const float* const* rows, int count, const float* addend, float* output,
                  int width) {
  int i = 0;
  for (; i + 8 * kLanes <= width; i += 8 * kLanes) sum_columns<8>(weights, rows, count, addend, output, i);
  for (; i + 4 * kLanes <= width; i += 4 * kLanes) sum_columns<4>(weights, rows, count, addend, output, i);
  for (; i < width; i += kLanes) sum_columns<1>(weights, rows, count, addend, output, i);
}

// Loads the values from `first` on, with minus infinity in the place of those from `count` on.
inline Vector load_up_to(const float* values, int first, int count) {
  static constexpr float kLaneNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
  return load(kLaneNumbers) < splat(float(count - first)) ? load(values + first) : splat(-INFINITY);
}

inline float largest(const float* values, int count) {
  const int last = (count - 1) / kLanes * kLanes;
  Vector most = load_up_to(values, last, count);
  for (int i = 0; i < last; i += kLanes) most = maximum(most, load(values + i));
  return largest_lane(most);
}

float softmax(float* logits, int count, float* probabilities) {
  const int last = (count - 1) / kLanes * kLanes;
  store(logits + last, load_up_to(logits, last, count));
  const float most = largest(logits, count);
  Vector sum = {};
  for (int i = 0; i < count; i += kLanes) {
    const Vector shifted = load(logits + i) - most;
    const Vector weight = shifted < splat(-75) ? Vector{} : exp(shifted);  // Subnormal products would be slow.
    store(probabilities + i, weight);
    sum += weight;
  }
  const float total = sum_of_lanes(sum);
  const float log_total = std::log(total);
  for (int i = 0; i < count; i += kLanes) {
    store(probabilities + i, load(probabilities + i) * (1 / total));
    store(logits + i, load(logits + i) - most - log_total);
  }
  return most + log_total;
}

int argmax(const float* values, int count) {
  return int(std::find(values, values + count - 1, largest(values, count)) - values);
}

constexpr Kernels kKernels = {kName, multiply, lstm, gru, add, tanh_of_sum, dots, weighted_sum, softmax, argmax};
