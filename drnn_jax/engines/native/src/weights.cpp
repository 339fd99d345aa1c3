#include "weights.h"

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <string>

namespace drnn {
namespace {

// Saved models depend on these, which are those of `nn.decoder`.
constexpr float kLexiconGain = 3;
constexpr float kAnchorGain = 3;
constexpr int kLexiconRank = 64;
constexpr int64_t kWholeEntries = 1 << 20;
constexpr int64_t kWholeLabels = 1 << 11;
constexpr int kBitPatterns = 8;

constexpr int kTableRows = 1024;  // More would slow the loading, for entries that are rare.

// A parameter or a part of it, times a factor.
struct View {
  const float* values;
  int rows, columns;
  size_t row_step, column_step;
  float factor = 1;

  float at(int row, int column) const { return factor * values[row * row_step + column * column_step]; }
  View transposed() const { return {values, columns, rows, column_step, row_step, factor}; }
  View times(float other) const { return {values, rows, columns, row_step, column_step, factor * other}; }
  View slice(int first, int count) const {
    return {values + first * row_step, count, columns, row_step, column_step, factor};
  }
};

// Fills a model. Nothing is allocated for a size until a parameter is found to have it.
class Loader {
 public:
  Loader(Model& model, const Parameter* parameters, int64_t count)
      : model_(model), config_(model.config), first_(parameters), end_(parameters + count) {}

  void load() {
    for (int64_t size : {config_.labels, config_.words, config_.state_size - 1, config_.label_size, config_.layers}) {
      if (size < 1 || size > kMostItems) refuse("a size in its config is out of range");
    }
    for (int64_t size : {config_.tags, config_.word_size, config_.input_size}) {
      if (size < 0 || size > kMostItems) refuse("a size in its config is out of range");
    }
    const int directions = config_.bidirectional ? 2 : 1;
    size_ = int(config_.state_size);
    model_.labels = int(config_.labels);
    model_.width = padded(size_);
    model_.memory_size = size_ / directions * directions;

    const View to_predictive = find("decoder/to_predictive/kernel", 2 * size_, size_);
    model_.zeros = zeros(std::max(4 * model_.width, kLexiconRank));
    if (!config_.is_encoded) load_encoder(directions);
    if (config_.tags) {
      model_.to_tags = dense("tagger/to_tags", model_.memory_size, int(config_.tags));
      model_.from_tags = matrix(find("tagger/from_tags/kernel", config_.tags, model_.memory_size));
    }
    if (model_.memory_size != size_) model_.from_summary = dense("decoder/from_summary", model_.memory_size, size_);
    load_decoder_cells(to_predictive);
    if (config_.attention) load_attention();
    load_labels();
    load_bits();
  }

 private:
  void load_encoder(int directions) {
    const int word_size = int(config_.word_size);
    const int input_size = int(config_.input_size);
    const Rows vectors = word_size ? rows(find("encoder/word_vectors", config_.words, word_size)) : Rows{};
    for (int direction = 0; direction < directions; ++direction) {
      Cell& cell = model_.encoder.emplace_back();
      const std::string scope = direction ? "encoder/backward" : "encoder/forward";
      const View input =
          load_cell(cell, scope, config_.encoder_cell_is_gru, size_ / directions, word_size + input_size);
      const int gates = cell.gates / cell.width;
      if (word_size) fill(cell.table, vectors, int(config_.words), matrix(input.slice(0, word_size), gates));
      cell.from_further = matrix(input.slice(word_size, input_size), gates);
    }
  }

  void load_decoder_cells(const View& to_predictive) {
    const int label_size = int(config_.label_size);
    const int source_size = config_.copy || config_.anchors ? model_.memory_size : 0;
    const Rows vectors = rows(find("decoder/label_vectors", model_.labels, label_size));
    for (int edge : {kChild, kSibling}) {
      Cell& cell = model_.cells[edge];
      const int context_size = edge == kChild && config_.parent_context ? size_ : 0;
      const std::string scope = edge == kChild ? "decoder/ancestral" : "decoder/fraternal_0";
      const View input = load_cell(cell, scope, config_.cell_is_gru, size_, label_size + source_size + context_size);
      const int gates = cell.gates / cell.width;
      fill(cell.table, vectors, model_.labels, matrix(input.slice(0, label_size), gates));
      cell.from_further = matrix(input.slice(label_size, source_size), gates);
      cell.from_context = matrix(input.slice(label_size + source_size, context_size), gates);
      cell.to_predictive = matrix(to_predictive.slice(edge * size_, size_));
      if (config_.bit_context) {
        const Rows bits = rows(find("decoder/bit_vectors", kBitPatterns, label_size));
        std::vector<const float*> by_choice;
        for (int choice = 0; choice < kChoices; ++choice) {
          by_choice.push_back(bits[has_edge(choice, kChild) + 2 * has_edge(choice, kSibling)]);
        }
        cell.from_bits = project(by_choice, {cell.table.dense.kernel, model_.zeros});
      }
    }
    if (config_.anchors) {
      const Dense to_query = dense("decoder/anchors/to_query", label_size, model_.memory_size);
      model_.anchor_queries.dense.bias = to_query.bias;
      fill(model_.anchor_queries, vectors, model_.labels, to_query.kernel);
    }
  }

  // Loads all of a cell but its first layer's input weights, and returns those.
  View load_cell(Cell& cell, const std::string& scope, bool is_gru, int size, int input_size) {
    const int gates = is_gru ? 3 : 4;
    cell.kernel = is_gru ? model_.kernels.gru : model_.kernels.lstm;
    cell.width = padded(size);
    cell.gates = gates * cell.width;
    for (int layer = 0; layer < config_.layers; ++layer) {
      const std::string number = std::to_string(layer);
      cell.recurrent.push_back(matrix(find(scope + "/recurrent_" + number, size, gates * size), gates));
      const float* bias = rows(find(scope + "/bias_" + number, 1, gates * size), gates).values;
      if (layer == 0) {
        cell.table.dense.bias = bias;
      } else {
        cell.from_below.push_back({matrix(find(scope + "/input_" + number, size, gates * size), gates), bias});
      }
    }
    return find(scope + "/input_0", input_size, gates * size);
  }

  void load_attention() {
    const View to_query = find("decoder/attention/to_query/kernel", size_, model_.memory_size);
    const View to_output = find("decoder/attention/to_output/kernel", size_ + model_.memory_size, size_);
    model_.to_keys = matrix(to_query.transposed().times(1 / std::sqrt(float(size_))));
    model_.to_values = matrix(to_output.slice(size_, model_.memory_size));
    model_.to_output = {matrix(to_output.slice(0, size_)), rows(find("decoder/attention/to_output/bias", 1, size_))[0]};
    if (config_.spans) model_.span_lengths = rows(find("decoder/span_lengths", 1, kSpanLengths))[0];
    if (config_.anchors) {
      const int gates = kEdges * kAnchorPlaces;
      model_.anchor_gates = rows(find("decoder/anchors/to_gates/kernel", size_, gates).transposed().times(kAnchorGain));
      model_.anchor_gate_bias = rows(find("decoder/anchors/to_gates/bias", 1, gates).times(kAnchorGain))[0];
    }
  }

  void load_labels() {
    const int labels = model_.labels;
    model_.to_labels.kernel = matrix(find("decoder/readout/to_labels", size_, labels));
    model_.to_labels.bias = rows(find("decoder/readout/label_bias", 1, labels))[0];
    if (config_.lexicon) {
      const bool is_factored = config_.words * labels > kWholeEntries || labels > kWholeLabels;
      const View lexicon = find("decoder/readout/lexicon", config_.words, is_factored ? kLexiconRank : labels);
      model_.lexicon = rows(lexicon.times(kLexiconGain));
      if (is_factored) model_.lexicon_labels = matrix(find("decoder/readout/lexicon_labels", kLexiconRank, labels));
    }
    if (config_.copy) {
      model_.to_pointer = rows(find("decoder/readout/to_pointer/kernel", size_, 1).transposed());
      model_.pointer_bias = find("decoder/readout/to_pointer/bias", 1, 1).at(0, 0);
    }
  }

  void load_bits() {
    const int labels = model_.labels;
    const Rows shared = rows(find("decoder/readout/to_bits/kernel", size_, kEdges).transposed());
    const Rows shared_bias = rows(find("decoder/readout/to_bits/bias", 1, kEdges));
    if (config_.label_first) {
      // Each label's own weights are added to those that all labels share.
      const Rows own = rows(find("decoder/readout/label_to_bits", labels, kEdges * size_), kEdges, shared[0]);
      model_.to_bits = {own.values, model_.width};
      model_.bit_bias = rows(find("decoder/readout/label_bit_bias", labels, kEdges), 1, shared_bias[0]);
      return;
    }
    model_.to_bits = shared;
    model_.bit_bias = shared_bias;
    const Rows shifts = rows(find("decoder/readout/label_shifts", kEdges, labels));
    float* by_choice = zeros(size_t(kChoices) * shifts.width);
    for (int choice = 0; choice < kChoices; ++choice) {
      float* sum = by_choice + size_t(choice) * shifts.width;
      for (int edge : {kChild, kSibling}) {
        if (has_edge(choice, edge)) model_.kernels.add(sum, shifts[edge], sum, shifts.width);
      }
    }
    model_.label_shifts = {by_choice, shifts.width};
  }

  [[noreturn]] static void refuse(const std::string& cause) {
    throw InputError("the model is damaged: " + cause + ". Restore a copy of it, or train it again.");
  }

  View find(const std::string& name, int64_t rows, int64_t columns) const {
    const Parameter* found = std::find_if(first_, end_, [&](const Parameter& own) { return name == own.name; });
    if (found == end_) refuse("it lacks the parameter " + name);
    if (found->rows != rows || found->columns != columns || rows < 1) {
      refuse("its config needs " + name + " to be " + std::to_string(rows) + " by " + std::to_string(columns));
    }
    if (!are_finite(found->values, rows * columns)) refuse(name + " holds a NaN or an infinity");
    return {found->values, int(rows), int(columns), size_t(columns), 1};
  }

  float* zeros(size_t count) {
    float* values = model_.storage.take(count);
    std::fill_n(values, count, 0.f);
    return values;
  }

  // Copies each row, plus an optional one. A row's `parts`, such as a cell's gates, are each padded.
  Rows rows(const View& view, int parts = 1, const float* addend = nullptr) {
    const int size = view.columns / parts;
    const int width = parts * padded(size);
    float* values = zeros(size_t(view.rows) * width);
    for (int row = 0; row < view.rows; ++row) {
      float* own = values + size_t(row) * width;
      for (int part = 0; part < parts; ++part) {
        for (int i = 0; i < size; ++i) own[part * padded(size) + i] = view.at(row, part * size + i);
      }
      if (addend) model_.kernels.add(own, addend, own, width);
    }
    return {values, width};
  }

  Matrix matrix(const View& view, int parts = 1) {
    if (view.rows == 0) return {};
    const int size = view.columns / parts;
    const int outputs = parts * padded(size);
    float* next = model_.storage.take(size_t(view.rows) * outputs);
    const Matrix result = {next, view.rows, outputs};
    for (int part = 0; part < parts; ++part) {
      for (int first = 0; first < size; first += kBlock) {
        const int count = std::min(kBlock, size - first);
        for (int row = 0; row < view.rows; ++row, next += kBlock) {
          std::fill_n(next, kBlock, 0.f);
          for (int i = 0; i < count; ++i) next[i] = view.at(row, part * size + first + i);
        }
      }
    }
    model_.operations += double(view.rows) * outputs;
    return result;
  }

  Dense dense(const std::string& scope, int inputs, int outputs) {
    return {matrix(find(scope + "/kernel", inputs, outputs)), rows(find(scope + "/bias", 1, outputs))[0]};
  }

  Rows project(const std::vector<const float*>& inputs, const Dense& dense) {
    const int width = dense.kernel.outputs;
    float* results = model_.storage.take(inputs.size() * width);
    std::vector<Row> products;
    for (const float* input : inputs) products.push_back({input, dense.bias, results + products.size() * width});
    model_.kernels.multiply(dense.kernel, products.data(), int(products.size()));
    return {results, width};
  }

  // Completes a table that has its bias.
  void fill(Table& table, const Rows& vectors, int entries, const Matrix& kernel) {
    table.vectors = vectors;
    table.dense.kernel = kernel;
    table.ready = std::min(entries, kTableRows);
    std::vector<const float*> inputs;
    for (int entry = 0; entry < table.ready; ++entry) inputs.push_back(vectors[entry]);
    table.results = project(inputs, table.dense);
  }

  Model& model_;
  const Config& config_;
  const Parameter* first_;
  const Parameter* end_;
  int size_ = 0;  // of the decoder's states, not padded
};

}  // namespace

Model::Model(const Config& config, const Parameter* parameters, int64_t count, const Kernels& kernels)
    : config(config), kernels(kernels) {
  Loader(*this, parameters, count).load();
}

bool are_finite(const float* values, size_t count) {
  int faults = 0;
  for (size_t i = 0; i < count; ++i) faults |= !(std::fabs(values[i]) <= FLT_MAX);
  return !faults;
}

}  // namespace drnn
