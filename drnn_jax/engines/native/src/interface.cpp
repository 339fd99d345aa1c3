// The boundary: a request is checked, and cut into groups that threads take one at a time.
#include "interface.h"

#include <cstdio>
#include <optional>

#include "search.h"

namespace drnn {
namespace {

// A group should give each product enough rows, while its states stay in the cache.
constexpr int64_t kGroupSentences = 24;
constexpr int64_t kFewestForThread = 8;
constexpr double kGroupBytes = 1 << 28;  // at worst, unless one sentence needs more

void require(bool holds, const char* message) {
  if (!holds) throw InputError(message);
}

// Runs `action`, and returns the message of its error, or null.
template <typename Action>
const char* guarded(const Action& action) noexcept {
  thread_local char message[512];
  try {
    action();
  } catch (const Cancelled&) {
  } catch (const InputError& error) {
    std::snprintf(message, sizeof message, "%s", error.what());
    return message;
  } catch (const std::bad_alloc&) {
    return "the engine ran out of memory. Lower `beam` or `max_nodes`, or give fewer sentences at once.";
  }
  return nullptr;
}

}  // namespace

class Job {
 public:
  Job(const Model& model, const Request& request) : model_(model), request_(request) {
    require(1 <= request.n_best && request.n_best <= request.beam, "`n_best` must be from 1 to `beam`. Change it.");
    require(request.beam <= kMostItems, "the beam is too wide. Lower `beam`.");
    if (request.grammar.allowed) grammar_.emplace(request.grammar, model.labels);
    read_sentences();
    const Config& config = model.config;
    const bool is_finite = config.is_encoded ? are_finite(request.states, request.tokens * model.memory_size) &&
                                                   are_finite(request.summary, request.sentences * model.memory_size)
                                             : are_finite(request.inputs, request.tokens * config.input_size);
    require(is_finite, "the encoder's vectors hold a NaN or an infinity. Restore a copy of the model, or train again.");
    nodes_.resize(request.sentences);
  }

  // Cuts the sentences into groups of similar lengths. The longest go first, so that the threads finish together.
  Plan plan() {
    std::sort(sentences_.begin(), sentences_.end(), [](const Sentence& first, const Sentence& second) {
      return first.length != second.length ? first.length > second.length : first.index < second.index;
    });
    const int64_t threads = std::max(request_.threads, 1);
    const int64_t share = (int64_t(sentences_.size()) + threads - 1) / threads;
    const size_t most = std::clamp(share, kFewestForThread, kGroupSentences);
    Plan plan = {};
    plan.result_bytes = 16. * request_.sentences * request_.n_best + 4. * request_.tokens * model_.config.tags;
    double group_bytes = 0;
    for (size_t i = 0; i < sentences_.size(); ++i) {
      const Sentence& sentence = sentences_[i];
      const double node_limit = request_.node_limits[sentence.index];
      const double nodes = node_limit * request_.beam;
      const double bytes = most_bytes(sentence.length, nodes);
      if (i == 0 || i - group_starts_.back() == most || group_bytes + bytes > kGroupBytes) {
        group_starts_.push_back(i);
        group_bytes = 4. * kTileNodes * (model_.labels + 3. * sentence.length + 2. * model_.width);
      }
      group_bytes += bytes;
      plan.thread_bytes = std::max(plan.thread_bytes, group_bytes);
      plan.result_bytes += 3. * sizeof(FoundNode) * node_limit * request_.n_best;
      // A node also attends to each token, copies its tree, and is ranked among the beam's options.
      const double besides = 4. * sentence.length * (model_.width + model_.lexicon.width) + 64 * node_limit +
                             64. * request_.beam * request_.beam;
      plan.operations += sentence.length * model_.operations + nodes * (model_.operations + besides);
    }
    plan.groups = int64_t(group_starts_.size());
    group_starts_.push_back(sentences_.size());
    return plan;
  }

  void work() {
    Decoder decoder(model_, request_, is_cancelled_);
    for (size_t group = next_group_++; group + 1 < group_starts_.size(); group = next_group_++) {
      const size_t first = group_starts_[group];
      const size_t count = group_starts_[group + 1] - first;
      search_group(decoder, request_, grammar_ ? &*grammar_ : nullptr, &sentences_[first], count, nodes_.data());
    }
  }

  void cancel() { is_cancelled_ = true; }

  void collect(int32_t* label, int32_t* parent) const {
    for (const std::vector<FoundNode>& nodes : nodes_) {
      for (const FoundNode& node : nodes) {
        *label++ = node.label;
        *parent++ = node.parent;
      }
    }
  }

 private:
  void read_sentences() {
    constexpr char kMiscounted[] = "the sentences' lengths do not add up to their tokens. Number them again.";
    int64_t first_token = 0;
    for (int64_t index = 0; index < request_.sentences; ++index) {
      const Sentence sentence = {index, first_token, request_.lengths[index]};
      require(sentence.length >= 0 && sentence.length <= request_.tokens - first_token, kMiscounted);
      require(sentence.length <= kMostItems, "a sentence has too many tokens. Split it.");
      const int node_limit = request_.node_limits[index];
      require(1 <= node_limit && node_limit <= kMostItems, "the node limit is out of range. Lower `max_nodes`.");
      check_tokens(sentence);
      if (sentence.length) sentences_.push_back(sentence);
      first_token += sentence.length;
    }
    require(first_token == request_.tokens, kMiscounted);
  }

  void check_tokens(const Sentence& sentence) const {
    constexpr char kMisnumbered[] = "the tokens were numbered for another model. Number them with this model's codec.";
    const int32_t* words = request_.word + sentence.first_token;
    const int32_t* copy_labels = request_.copy_labels + sentence.first_token;
    for (int j = 0; j < sentence.length; ++j) {
      require(0 <= words[j] && words[j] < model_.config.words, kMisnumbered);
      if (!model_.config.copy) continue;
      // A token gives a label of the vocabulary, or the first position that gives the same.
      const int label = copy_labels[j];
      require(0 <= label && label <= model_.labels + j, kMisnumbered);
      require(label < model_.labels || copy_labels[label - model_.labels] == label, kMisnumbered);
    }
  }

  // Returns the most memory that a sentence needs, if so many nodes are evaluated and none shares anything.
  double most_bytes(int length, double nodes) const {
    const Config& config = model_.config;
    const double width = model_.width;
    const double token_floats = 20 * width + 2. * padded(int(config.tags));
    const double node_floats = (10. * double(config.layers) + 20) * width + (config.anchors ? 2 * padded(length) : 0);
    const double candidates = 2 * (std::min(std::max(request_.beam, kFewestCandidates), model_.labels + length) + 1);
    constexpr double kCandidateBytes = 80;
    constexpr double kRecordBytes = 1024;  // a node's own records, and their entries in maps and trees
    return length * (4 * token_floats + 128) + nodes * (4 * node_floats + candidates * kCandidateBytes + kRecordBytes);
  }

  const Model& model_;
  const Request& request_;
  std::optional<Grammar> grammar_;
  std::vector<Sentence> sentences_;   // without the empty ones
  std::vector<size_t> group_starts_;  // and then the end of the last
  std::vector<std::vector<FoundNode>> nodes_;
  std::atomic<size_t> next_group_ = 0;
  std::atomic<bool> is_cancelled_ = false;
};

uint32_t drnn_checksum() { return DRNN_CHECKSUM; }

const char* drnn_instruction_set(int32_t index) {
  const Kernels* kernels = supported_kernels(index);
  return kernels ? kernels->name : nullptr;
}

const char* drnn_load(const Config* config, const Parameter* parameters, int64_t count, int32_t instruction_set,
                      Model** model) {
  return guarded([&] {
    const Kernels* kernels = supported_kernels(instruction_set);
    require(kernels, "this processor lacks that instruction set. Choose another.");
    *model = new Model(*config, parameters, count, *kernels);
  });
}

void drnn_free_model(Model* model) { delete model; }

const char* drnn_plan(const Model* model, const Request* request, Plan* plan, Job** job) {
  return guarded([&] {
    *job = new Job(*model, *request);
    *plan = (*job)->plan();
  });
}

const char* drnn_work(Job* job) {
  const char* error = guarded([&] { job->work(); });
  if (error) job->cancel();
  return error;
}

void drnn_cancel(Job* job) { job->cancel(); }

void drnn_collect(const Job* job, int32_t* label, int32_t* parent) { job->collect(label, parent); }

void drnn_free_job(Job* job) { delete job; }

}  // namespace drnn
