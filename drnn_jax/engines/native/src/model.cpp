#include "model.h"

#include <algorithm>
#include <cmath>

namespace drnn {
namespace {

constexpr float kSpellingBonus = 5;  // as in `nn.decoder.anchors`
constexpr size_t kRowsAtOnce = 192;  // Their inputs stay in the cache while the matrix passes.

[[noreturn]] void refuse_overflow() {
  throw InputError("the model's weights are so large that its scores overflow. Restore a copy, or train it again.");
}

// Returns a label's row in the vocabulary. A word that can only be copied has the unknown label's.
int known(const Model& model, int label) { return label < model.labels ? label : kUnknown; }

}  // namespace

Decoder::Decoder(const Model& model, const Request& request, const std::atomic<bool>& is_cancelled)
    : model_(model), config_(model.config), kernels_(model.kernels), request_(request), is_cancelled_(is_cancelled) {}

// ---- Products and cells. Rows are queued one by one, and then multiplied together.

float* Decoder::queue_product(const float* input, const float* addend, int width, Arena& arena) {
  return rows_.emplace_back(Row{input, addend, arena.take(width)}).output;
}

const float* Decoder::queue_entry(const Table& table, int entry) {
  if (entry < table.ready) return table.results[entry];
  return queue_product(table.vectors[entry], table.dense.bias, table.results.width, kept_);
}

void Decoder::multiply(const Matrix& matrix) {
  for (size_t first = 0; first < rows_.size(); first += kRowsAtOnce) {
    stop_if_cancelled();
    kernels_.multiply(matrix, &rows_[first], int(std::min(kRowsAtOnce, rows_.size() - first)));
  }
  rows_.clear();
}

float Decoder::softmax(float* logits, int count, float* probabilities) const {
  const float log_total = kernels_.softmax(logits, count, probabilities);
  if (!std::isfinite(log_total)) refuse_overflow();
  return log_total;
}

State* Decoder::new_state(const Cell& cell) { return kept_.make(State{kept_.take(config_.layers * 2 * cell.width)}); }

const float* Decoder::output_of(const Cell& cell, const State& state) const {
  return state.values + (config_.layers - 1) * 2 * cell.width;
}

void Decoder::step(const Cell& cell, std::vector<Step>& steps) {
  // A state is projected once, however many steps start from it. Zeros need no product.
  new_states_.clear();
  for (const Step& step : steps) {
    if (!step.from || step.from->has_recurrent) continue;
    if (!step.from->recurrent) step.from->recurrent = kept_.take(config_.layers * cell.gates);
    step.from->has_recurrent = true;
    new_states_.push_back(step.from);
  }
  for (int64_t layer = 0; layer < config_.layers; ++layer) {
    const int64_t values = layer * 2 * cell.width;
    const int64_t gates = layer * cell.gates;
    for (State* state : new_states_) rows_.push_back({state->values + values, model_.zeros, state->recurrent + gates});
    multiply(cell.recurrent[layer]);
    if (layer > 0) {
      const Dense& dense = cell.from_below[layer - 1];
      for (Step& step : steps) {
        step.projection = queue_product(step.to->values + values - 2 * cell.width, dense.bias, cell.gates, scratch_);
      }
      multiply(dense.kernel);
    }
    for (const Step& step : steps) {
      const float* from_output = step.from ? step.from->recurrent + gates : model_.zeros;
      const float* old = step.from ? step.from->values + values : model_.zeros;
      cell.kernel(step.projection, from_output, old, step.to->values + values, cell.width);
    }
  }
  scratch_.clear();
}

// ---- The encoder.

std::vector<Node> Decoder::start(const Sentence* sentences, size_t count) {
  kept_.clear();
  inputs_.clear();
  fraternal_states_.clear();
  memories_.clear();
  const int size = model_.memory_size;
  const size_t width = padded(size);
  for (const Sentence* sentence = sentences; sentence < sentences + count; ++sentence) {
    Memory& memory = memories_.emplace_back(Memory{*sentence});
    memory.copy_labels = request_.copy_labels + memory.first_token;
    memory.states = kept_.take((memory.length + 1) * width);
    memory.summary = memory.states + memory.length * width;
    for (int j = 0; j <= memory.length; ++j) std::fill_n(memory.states + j * width + size, width - size, 0.f);
    if (!config_.is_encoded) continue;
    std::copy_n(request_.summary + memory.index * size, size, memory.summary);
    for (int j = 0; j < memory.length; ++j) {
      std::copy_n(request_.states + (memory.first_token + j) * size, size, memory.states + j * width);
    }
  }
  for (size_t direction = 0; direction < model_.encoder.size(); ++direction) encode(int(direction));
  if (config_.tags) add_tags();
  if (config_.attention) prepare_attention();

  if (model_.from_summary.bias) {
    for (Memory& memory : memories_) {
      memory.summary = queue_product(memory.summary, model_.from_summary.bias, model_.width, kept_);
    }
    multiply(model_.from_summary.kernel);
    for (Memory& memory : memories_) kernels_.tanh_of_sum(memory.summary, model_.zeros, memory.summary, model_.width);
  }

  // The summary is every part of a root's ancestral state.
  std::vector<Node> roots;
  const Cell& cell = model_.cells[kChild];
  for (const Memory& memory : memories_) {
    State* state = new_state(cell);
    for (int64_t part = 0; part < 2 * config_.layers; ++part) {
      std::copy_n(memory.summary, cell.width, state->values + part * cell.width);
    }
    state->predictive = queue_product(memory.summary, model_.zeros, cell.width, kept_);
    roots.push_back({&memory, state, nullptr, nullptr, nullptr});
  }
  multiply(cell.to_predictive);
  return roots;
}

// Reads the sentences in one direction, and writes that direction's share of their states and summaries.
void Decoder::encode(int direction) {
  const Cell& cell = model_.encoder[direction];
  const int size = model_.memory_size / int(model_.encoder.size());
  const size_t width = padded(model_.memory_size);

  // The inputs need no state, so they are all projected first.
  std::vector<const float**> projections;
  for (const Memory& memory : memories_) {
    const float** own = projections.emplace_back(kept_.take<const float*>(memory.length));
    for (int j = 0; j < memory.length; ++j) {
      const int word = request_.word[memory.first_token + j];
      own[j] = config_.word_size ? queue_entry(cell.table, word) : cell.table.dense.bias;
    }
  }
  multiply(cell.table.dense.kernel);
  for (size_t i = 0; config_.input_size && i < memories_.size(); ++i) {
    for (int j = 0; j < memories_[i].length; ++j) {
      const float* input = request_.inputs + (memories_[i].first_token + j) * config_.input_size;
      projections[i][j] = queue_product(input, projections[i][j], cell.gates, kept_);
    }
  }
  multiply(cell.from_further);

  // Each sentence has one state, which is stepped in place. The shortest sentences are last, and drop out first.
  std::vector<Step> steps;
  for (size_t i = 0; i < memories_.size(); ++i) steps.push_back({nullptr, new_state(cell)});
  for (int time = 0; !steps.empty(); ++time) {
    const auto position = [&](size_t i) { return direction ? memories_[i].length - 1 - time : time; };
    for (size_t i = 0; i < steps.size(); ++i) steps[i].projection = projections[i][position(i)];
    step(cell, steps);
    for (size_t i = 0; i < steps.size(); ++i) {
      State* state = steps[i].to;
      std::copy_n(output_of(cell, *state), size, memories_[i].states + position(i) * width + direction * size);
      state->has_recurrent = false;
      steps[i].from = state;
    }
    while (!steps.empty() && memories_[steps.size() - 1].length == time + 1) {
      std::copy_n(output_of(cell, *steps.back().to), size, memories_[steps.size() - 1].summary + direction * size);
      steps.pop_back();
    }
  }
}

// Tags each token, and adds the tagger's beliefs to its state.
void Decoder::add_tags() {
  const int tags = int(config_.tags);
  const size_t width = padded(model_.memory_size);
  for (const Memory& memory : memories_) {
    std::vector<float*> logits;
    for (int j = 0; j < memory.length; ++j) {
      logits.push_back(queue_product(memory.states + j * width, model_.to_tags.bias, padded(tags), scratch_));
    }
    multiply(model_.to_tags.kernel);
    for (int j = 0; j < memory.length; ++j) {
      float* beliefs = scratch_.take(padded(tags));
      softmax(logits[j], tags, beliefs);
      std::copy_n(logits[j], tags, request_.tags + (memory.first_token + j) * tags);
      rows_.push_back({beliefs, memory.states + j * width, memory.states + j * width});
    }
    multiply(model_.from_tags);
    scratch_.clear();
  }
}

void Decoder::prepare_attention() {
  const size_t width = model_.width;
  for (Memory& memory : memories_) {
    memory.state_rows = kept_.take<const float*>(3 * memory.length);
    memory.value_rows = memory.state_rows + memory.length;
    memory.lexicon_rows = memory.value_rows + memory.length;
    memory.keys = kept_.take(memory.length * width);
    for (int j = 0; j < memory.length; ++j) {
      memory.state_rows[j] = memory.states + size_t(j) * padded(model_.memory_size);
      memory.lexicon_rows[j] = model_.lexicon[request_.word[memory.first_token + j]];
      rows_.push_back({memory.state_rows[j], model_.zeros, memory.keys + j * width});
    }
  }
  multiply(model_.to_keys);
  for (Memory& memory : memories_) {
    for (int j = 0; j < memory.length; ++j) {
      memory.value_rows[j] = queue_product(memory.state_rows[j], model_.zeros, model_.width, kept_);
    }
  }
  multiply(model_.to_values);
}

// ---- Equations 1 and 2: from a labelled node to the states of its successors.

Node Decoder::successor(const Node& node, int label, int choice, int edge) {
  Input* input = input_of(*node.memory, label, config_.bit_context ? choice : 0);
  if (edge == kChild) {
    State* state = new_state(model_.cells[kChild]);
    steps_[kChild].push_back(
        {node.ancestral, state, nullptr, input, config_.parent_context ? node.fraternal : nullptr});
    return {node.memory, state, nullptr, input, nullptr};
  }
  // A fraternal state depends only on the elder siblings' inputs, so families that begin alike share it.
  State*& state = fraternal_states_[{node.fraternal, reinterpret_cast<uintptr_t>(input)}];
  if (!state) {
    state = new_state(model_.cells[kSibling]);
    steps_[kSibling].push_back({node.fraternal, state, nullptr, input});
  }
  return {node.memory, node.ancestral, state, node.parent, input};
}

Input* Decoder::input_of(const Memory& memory, int label, int choice) {
  const int32_t* copy_labels = memory.copy_labels;
  const auto copies = config_.copy ? std::count(copy_labels, copy_labels + memory.length, label) : 0;
  const bool has_source = copies || config_.anchors;
  // A label that takes nothing from its sentence is the same input in all sentences.
  Input*& input = inputs_[{has_source ? &memory : nullptr, label * kChoices + choice}];
  if (input) return input;
  input = kept_.make(Input{label, choice});
  if (!has_source) return input;

  const int width = padded(model_.memory_size);
  float* source = kept_.take(width);
  if (config_.anchors) {
    input->anchor = anchor_of(memory, label);
    kernels_.weighted_sum(input->anchor, memory.state_rows, memory.length, model_.zeros, source, width);
  } else {
    const float share = 1.f / float(copies);
    const float* sum = model_.zeros;
    for (int j = 0; j < memory.length; ++j) {
      if (copy_labels[j] != label) continue;
      kernels_.weighted_sum(&share, &memory.state_rows[j], 1, sum, source, width);
      sum = source;
    }
  }
  input->source = source;
  return input;
}

// Returns the distribution over the positions that a label came from.
const float* Decoder::anchor_of(const Memory& memory, int label) {
  const int row = known(model_, label);
  const float* query = queue_entry(model_.anchor_queries, row);
  multiply(model_.anchor_queries.dense.kernel);
  float* scores = scratch_.take(padded(memory.length));
  kernels_.dots(query, memory.states, memory.length, scores, padded(model_.memory_size));
  const Matrix& factor = model_.lexicon_labels;
  for (int j = 0; j < memory.length; ++j) {
    scores[j] /= std::sqrt(float(model_.memory_size));
    if (config_.lexicon && !factor.values) scores[j] += memory.lexicon_rows[j][row];
    for (int i = 0; i < factor.inputs; ++i)
      scores[j] += memory.lexicon_rows[j][i] * factor.values[factor.index(i, row)];
    if (config_.copy && memory.copy_labels[j] == label) scores[j] += kSpellingBonus;
  }
  float* anchor = kept_.take(padded(memory.length));
  softmax(scores, memory.length, anchor);
  return anchor;
}

// Computes the states that `successor` has promised across one edge.
void Decoder::advance(int edge) {
  const Cell& cell = model_.cells[edge];
  std::vector<Step>& steps = steps_[edge];

  // Project each input that this cell has not seen: its label, its bits and its source.
  new_inputs_.clear();
  for (const Step& step : steps) {
    if (step.input->projections[edge]) continue;
    step.input->projections[edge] = queue_entry(cell.table, known(model_, step.input->label));
    new_inputs_.push_back(step.input);
  }
  multiply(cell.table.dense.kernel);
  for (Input* input : new_inputs_) {
    if (!config_.bit_context && !input->source) continue;
    const float* addend = input->projections[edge];
    float* sum = kept_.take(cell.gates);
    if (config_.bit_context) kernels_.add(addend, cell.from_bits[input->choice], sum, cell.gates);
    if (input->source) rows_.push_back({input->source, config_.bit_context ? sum : addend, sum});
    input->projections[edge] = sum;
  }
  multiply(cell.from_further);

  // The ancestral cell also reads the parent's fraternal state.
  for (const Step& step : steps) {
    if (!step.context || step.context->context) continue;
    step.context->context = queue_product(output_of(cell, *step.context), model_.zeros, cell.gates, kept_);
  }
  multiply(cell.from_context);
  for (Step& step : steps) {
    step.projection = step.input->projections[edge];
    if (!step.context) continue;
    float* sum = scratch_.take(cell.gates);
    kernels_.add(step.projection, step.context->context, sum, cell.gates);
    step.projection = sum;
  }

  step(cell, steps);
  for (const Step& step : steps) {
    step.to->predictive = queue_product(output_of(cell, *step.to), model_.zeros, cell.width, kept_);
  }
  multiply(cell.to_predictive);
  steps.clear();
}

// ---- Equations 3 to 7: from a node's states to its label and bits.

void Decoder::evaluate(const std::vector<const Node*>& nodes, const Visitor& visit) {
  advance(kChild);
  advance(kSibling);
  Features features[kTileNodes];
  for (size_t first = 0; first < nodes.size(); first += kTileNodes) {
    const int count = int(std::min<size_t>(kTileNodes, nodes.size() - first));
    compute_logits(&nodes[first], count, features);
    for (int i = 0; i < count; ++i) visit(first + i, outcomes_of(*nodes[first + i], features[i]));
    scratch_.clear();
  }
}

void Decoder::compute_logits(const Node* const* nodes, int count, Features* features) {
  const int width = model_.width;
  for (int i = 0; i < count; ++i) {
    const Node& node = *nodes[i];
    const float* from_fraternal = node.fraternal ? node.fraternal->predictive : model_.zeros;
    features[i].output = scratch_.take(width);
    kernels_.tanh_of_sum(node.ancestral->predictive, from_fraternal, features[i].output, width);  // eq. 3
    if (config_.attention) attend(node, features[i]);
  }
  multiply(model_.to_output.kernel);

  const bool is_factored = model_.lexicon_labels.values;
  for (int i = 0; i < count; ++i) {
    const Memory& memory = *nodes[i]->memory;
    Features& own = features[i];
    if (config_.attention) kernels_.tanh_of_sum(own.output, model_.zeros, own.output, width);
    own.logits = scratch_.take(padded(model_.labels + memory.length));
    const float* addend = model_.to_labels.bias;
    if (config_.lexicon && !is_factored) {
      kernels_.weighted_sum(own.weights, memory.lexicon_rows, memory.length, addend, own.logits, model_.lexicon.width);
      addend = own.logits;
    }
    rows_.push_back({own.output, addend, own.logits});  // eq. 4
  }
  multiply(model_.to_labels.kernel);

  for (int i = 0; is_factored && i < count; ++i) {
    const Memory& memory = *nodes[i]->memory;
    const int rank = model_.lexicon.width;
    float* votes = scratch_.take(rank);
    kernels_.weighted_sum(features[i].weights, memory.lexicon_rows, memory.length, model_.zeros, votes, rank);
    rows_.push_back({votes, features[i].logits, features[i].logits});
  }
  multiply(model_.lexicon_labels);
}

// Attends from the predictive state in `features.output`, and queues the product that takes its place there.
void Decoder::attend(const Node& node, Features& features) {
  stop_if_cancelled();
  const Memory& memory = *node.memory;
  const float* predictive = features.output;
  float* scores = scratch_.take(padded(memory.length));
  kernels_.dots(predictive, memory.keys, memory.length, scores, model_.width);
  // Under the first token of a span, a node chooses the last.
  const int first = config_.spans && node.parent ? node.parent->label - model_.labels : -1;
  for (int j = 0; first >= 0 && j < memory.length; ++j) {
    scores[j] += j < first ? kForbidden : model_.span_lengths[std::min(j - first, kSpanLengths - 1)];
  }
  if (config_.anchors) add_anchor_bias(node, predictive, scores);

  features.log_weights = scores;
  features.weights = scratch_.take(padded(memory.length));
  features.log_total = softmax(scores, memory.length, features.weights);
  features.output = scratch_.take(model_.width);
  kernels_.weighted_sum(features.weights, memory.value_rows, memory.length, model_.to_output.bias, features.output,
                        model_.width);
  rows_.push_back({predictive, features.output, features.output});
}

// Scores each position by whether it lies at, near or after the anchors of the parent and the previous sibling.
void Decoder::add_anchor_bias(const Node& node, const float* predictive, float* scores) const {
  const int length = node.memory->length;
  const Input* predecessors[kEdges] = {node.parent, node.previous};
  for (int edge : {kChild, kSibling}) {
    if (!predecessors[edge]) continue;
    float gates[kAnchorPlaces];
    kernels_.dots(predictive, model_.anchor_gates[edge * kAnchorPlaces], kAnchorPlaces, gates, model_.width);
    for (int i = 0; i < kAnchorPlaces; ++i) gates[i] += model_.anchor_gate_bias[edge * kAnchorPlaces + i];
    const float* anchor = predecessors[edge]->anchor;
    float before = 0;
    for (int j = 0; j < length; ++j) {
      for (int near = std::max(j - kAnchorReach, 0); near <= std::min(j + kAnchorReach, length - 1); ++near) {
        scores[j] += gates[near - j + kAnchorReach] * anchor[near];
      }
      scores[j] += gates[kAnchorPlaces - 1] * before;
      before += anchor[j];
    }
  }
}

Outcomes Decoder::outcomes_of(const Node& node, const Features& features) {
  const Memory& memory = *node.memory;
  Outcomes outcomes = {model_, features.output, !node.parent, model_.labels + (config_.copy ? memory.length : 0)};
  const size_t width = padded(outcomes.labels);
  if (probabilities_.size() < width) probabilities_.resize(width);
  outcomes.bound = features.logits;
  if (config_.label_first) {
    normalise_labels(memory, features, features.logits);
    return outcomes;
  }

  // Equation 7: each choice of bits shifts the logits, and has a softmax of its own.
  if (shifted_.size() < kChoices * width) shifted_.resize(kChoices * width);
  outcomes.of_bits = outcomes.bit_scores(0);
  for (int choice = 0; choice < kChoices; ++choice) {
    float* logits = &shifted_[choice * width];
    kernels_.add(features.logits, model_.label_shifts[choice], logits, model_.label_shifts.width);
    normalise_labels(memory, features, logits);
    outcomes.given_choice[choice] = logits;
  }
  std::fill_n(features.logits, outcomes.labels, -INFINITY);
  for (int choice = 0; choice < kChoices; ++choice) {
    const float* given = outcomes.given_choice[choice];
    const float of_bits = outcomes.of_bits[choice];
    for (int label = 0; label < outcomes.labels; ++label) {
      features.logits[label] = std::max(features.logits[label], given[label] + of_bits);
    }
  }
  return outcomes;
}

// Turns the vocabulary's logits into each label's log-probability. With copying, one softmax runs over the labels and
// the positions, and a label's probability is the sum of its own and those of the positions that give it.
void Decoder::normalise_labels(const Memory& memory, const Features& features, float* logits) {
  const int labels = model_.labels;
  const int positions = config_.copy ? memory.length : 0;
  if (config_.copy) {
    float gate;
    kernels_.dots(features.output, model_.to_pointer[0], 1, &gate, model_.width);
    gate += model_.pointer_bias + features.log_total;
    for (int j = 0; j < positions; ++j) logits[labels + j] = features.log_weights[j] + gate;
  }
  float* probabilities = probabilities_.data();
  softmax(logits, labels + positions, probabilities);
  for (int j = 0; j < positions; ++j) {
    const int label = memory.copy_labels[j];
    if (label == labels + j) continue;
    probabilities[label] += probabilities[labels + j];
    // Where the sum underflows, its largest term stands in for it.
    const bool underflows = probabilities[label] <= 1e-30f;
    logits[label] = underflows ? std::max(logits[label], logits[labels + j]) : std::log(probabilities[label]);
    logits[labels + j] = -INFINITY;
  }
}

// Equations 5 and 6, with one row of the weights. A root has no sibling.
Scores Outcomes::bit_scores(int row) const {
  float logits[kEdges];
  model.kernels.dots(output, model.to_bits[row * kEdges], kEdges, logits, model.width);
  Scores scores = {};
  for (int edge : {kChild, kSibling}) {
    const float logit = is_root && edge == kSibling ? kForbidden : logits[edge] + model.bit_bias[row][edge];
    if (!std::isfinite(logit)) refuse_overflow();
    const float likelier = -std::log(1 + std::exp(-std::fabs(logit)));
    for (int choice = 0; choice < kChoices; ++choice) {
      scores[choice] += likelier + std::min(has_edge(choice, edge) ? logit : -logit, 0.f);
    }
  }
  return scores;
}

Scores Outcomes::scores(int label) const {
  const bool label_first = model.config.label_first;
  Scores scores = label_first ? bit_scores(known(model, label)) : of_bits;
  for (int choice = 0; choice < kChoices; ++choice)
    scores[choice] += (label_first ? bound : given_choice[choice])[label];
  return scores;
}

}  // namespace drnn
