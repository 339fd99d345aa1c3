#include "search.h"

#include <cmath>
#include <utility>

namespace drnn {
namespace {

constexpr float kImpossible = kForbidden / 2;  // A score must be above this.
constexpr float kLastPlace = -1e3f;            // ranks a blocked hypothesis below the others
constexpr float kLeastLikely = -87.33f;        // the log of the smallest probability that float32 holds
constexpr float kUnderflow = -69.08f;          // log 1e-30

// The best few of the items that are offered, best first. Among equals, the earlier one wins.
template <typename Item>
class Best {
 public:
  struct Ranked {
    float rank;
    Item item;
  };

  void reset(size_t count, float floor) {
    ranked_.clear();
    count_ = count;
    threshold_ = floor;
  }

  // Returns the rank that an item must exceed.
  float threshold() const { return threshold_; }

  void offer(float rank, const Item& item) {
    if (!(rank > threshold_)) return;
    if (ranked_.size() < count_) ranked_.emplace_back();
    size_t place = ranked_.size() - 1;
    for (; place > 0 && ranked_[place - 1].rank < rank; --place) ranked_[place] = ranked_[place - 1];
    ranked_[place] = {rank, item};
    if (ranked_.size() == count_) threshold_ = ranked_.back().rank;
  }

  const std::vector<Ranked>& ranked() const { return ranked_; }

 private:
  std::vector<Ranked> ranked_;
  size_t count_ = 0;
  float threshold_ = 0;
};

struct Site;

// A label that a node may take.
struct Candidate {
  Site* site;
  int label;
  Scores scores;  // minus infinity where the grammar forbids the choice
  float best_score = *std::max_element(scores.begin(), scores.end());
  int states[kEdges] = {};           // the grammar's, across each edge
  Site* successors[kEdges][2] = {};  // across each edge, by the other edge's bit if the model reads that

  int best_choice() const { return int(std::max_element(scores.begin(), scores.end()) - scores.begin()); }
};

struct Candidates {
  Candidate* first = nullptr;
  size_t count = 0;
  bool blocked = false;  // The grammar needs a copy that the sentence cannot give, so the unknown label stands in.

  Candidate* begin() const { return first; }
  Candidate* end() const { return first + count; }
};

// A node in its place. It depends only on its ancestors and elder siblings, so a beam's hypotheses share it, and it is
// evaluated once.
struct Site {
  Node node;
  int depth;
  int state;  // the grammar's
  Candidates best = {};
  Candidates cheapest = {};  // under a grammar, a label that adds nothing to its tree's smallest completion
};

// One node of one tree. It is reached across an edge of its predecessor, which took a candidate and a choice.
struct Entry {
  Candidate* predecessor;  // null at the root
  int choice;
  int edge;
  FoundNode found;
};

// A tree whose nodes are labelled first in, first out.
struct Tree {
  std::vector<Entry> nodes;
  size_t labelled = 0;
  float score = 0;
  float rank = 0;  // the score, with the length reward and the cost of being blocked
  bool cut = false;
  bool blocked = false;
  int64_t spare = 0;  // under a grammar, the node limit less the size of the smallest completion

  bool is_growing() const { return labelled < nodes.size(); }
};

// Appends a tree's nodes level by level, which is how Python keeps them, and much quicker to arrange here.
void write_breadth_first(const Tree& tree, std::vector<FoundNode>& written) {
  struct Links {
    int first_child = 0;  // The root is no node's successor, so 0 means none.
    int next_sibling = 0;
  };
  std::vector<Links> links(tree.nodes.size());
  for (int node = int(links.size()) - 1; node > 0; --node) {
    links[node].next_sibling = std::exchange(links[tree.nodes[node].found.parent].first_child, node);
  }
  std::vector<int> queue = {0};
  queue.reserve(links.size());
  written.push_back(tree.nodes[0].found);
  for (size_t parent = 0; parent < queue.size(); ++parent) {
    for (int child = links[queue[parent]].first_child; child; child = links[child].next_sibling) {
      queue.push_back(child);
      written.push_back({tree.nodes[child].found.label, int(parent)});
    }
  }
}

// The search for one sentence.
struct Task {
  Site* root;
  int64_t index;
  size_t node_limit;
  std::vector<Tree> beam;
  std::vector<Tree> next_beam = {};
  bool is_open = true;
  bool is_out_of_room = false;  // in greedy search: from here on, only the cheapest outcomes are allowed
  float refused = -INFINITY;    // in a beam: the best rank of an option that did not fit the node limit
};

// A way for a hypothesis to go on. A finished one has no candidate, and stays as it is.
struct Option {
  const Tree* origin;
  Candidate* candidate;
  int choice;
  bool blocked;
  int64_t extra_nodes;
};

enum class Order { kByLabel, kByOutcome };  // by a label's own probability, or by that of its best outcome
enum class Allow { kAll, kCheapest };

class Search {
 public:
  Search(Decoder& decoder, const Request& request, const Grammar* grammar, const Sentence* sentences, size_t count)
      : decoder_(decoder), request_(request), grammar_(grammar) {
    for (const Node& root : decoder.start(sentences, count)) {
      const int64_t index = root.memory->index;
      Tree tree;
      tree.nodes.push_back({nullptr, 0, 0, {kUnknown, -1}});
      if (grammar) tree.spare = request.node_limits[index] - grammar->min_nodes(Grammar::kStart);
      Site* site = decoder.arena().make(Site{root, 0, Grammar::kStart});
      new_sites_.push_back(site);
      tasks_.push_back({site, index, size_t(request.node_limits[index]), {tree}});
    }
  }

  // Gives each node its best outcome. A wave labels every node that is waiting, in every tree.
  void greedy() {
    std::vector<Task*> owners;
    do {
      owners.clear();
      for (Task& task : tasks_) {
        const Tree& tree = task.beam[0];
        for (size_t i = tree.labelled; i < tree.nodes.size(); ++i) {
          site_of(task, tree.nodes[i]);
          owners.push_back(&task);
        }
      }
      evaluate_new_sites(
          [&](size_t i, const Outcomes& outcomes) { label_greedily(*owners[i], *new_sites_[i], outcomes); });
    } while (!owners.empty());
  }

  // Step t labels node t of every hypothesis: it evaluates those nodes, ranks their outcomes, and extends the best.
  void beam() {
    for (bool is_any_open = true; is_any_open;) {
      for (Task& task : tasks_) {
        for (size_t i = 0; task.is_open && i < task.beam.size(); ++i) {
          const Tree& tree = task.beam[i];
          if (tree.is_growing()) site_of(task, tree.nodes[tree.labelled]);
        }
      }
      evaluate_new_sites([&](size_t i, const Outcomes& outcomes) { keep_candidates(*new_sites_[i], outcomes); });
      is_any_open = false;
      for (Task& task : tasks_) {
        if (task.is_open) step_beam(task);
        is_any_open |= task.is_open;
      }
    }
  }

  void write_results(std::vector<FoundNode>* nodes) const {
    for (const Task& task : tasks_) {
      for (size_t place = 0; place < std::min<size_t>(request_.n_best, task.beam.size()); ++place) {
        const Tree& tree = task.beam[place];
        const size_t cell = task.index * request_.n_best + place;
        request_.size[cell] = int32_t(tree.nodes.size());
        request_.score[cell] = tree.score;
        request_.ranking_score[cell] = tree.rank;
        request_.cut[cell] = tree.cut || task.is_out_of_room || tree.rank < task.refused;
        request_.blocked[cell] = tree.blocked;
        write_breadth_first(tree, nodes[task.index]);
      }
    }
  }

 private:
  // ---- Nodes and trees.

  // Returns an entry's site. One that no tree has reached before joins the next evaluation.
  Site* site_of(const Task& task, const Entry& entry) {
    Candidate* before = entry.predecessor;
    if (!before) return task.root;
    const bool other_bit = decoder_.reads_bits() && has_edge(entry.choice, 1 - entry.edge);
    Site*& site = before->successors[entry.edge][other_bit];
    if (site) return site;
    const Node node = decoder_.successor(before->site->node, before->label, entry.choice, entry.edge);
    site = decoder_.arena().make(Site{node, before->site->depth + (entry.edge == kChild), before->states[entry.edge]});
    new_sites_.push_back(site);
    return site;
  }

  void evaluate_new_sites(const Decoder::Visitor& visit) {
    new_nodes_.clear();
    for (const Site* site : new_sites_) new_nodes_.push_back(&site->node);
    decoder_.evaluate(new_nodes_, visit);
    new_sites_.clear();
  }

  bool is_within_depth(const Site& site, int edge) const {
    return edge == kSibling || site.depth + 1 < request_.max_depth;
  }

  // Labels a tree's next node, and queues its successors if the limits leave room for them.
  void extend(Tree& tree, const Task& task, const Option& option) const {
    const int index = int(tree.labelled++);
    tree.nodes[index].found.label = option.candidate->label;
    tree.score += option.candidate->scores[option.choice];
    tree.blocked |= option.blocked;
    tree.spare -= option.extra_nodes;
    for (int edge : {kChild, kSibling}) {
      if (!has_edge(option.choice, edge)) continue;
      if (is_within_depth(*option.candidate->site, edge) && tree.nodes.size() < task.node_limit) {
        const int parent = edge == kChild ? index : tree.nodes[index].found.parent;
        tree.nodes.push_back({option.candidate, option.choice, edge, {kUnknown, parent}});
      } else {
        tree.cut = true;
      }
    }
  }

  // Returns how many nodes an outcome adds to the smallest completion of its tree.
  int64_t extra_nodes(const Candidate& candidate, int choice) const {
    if (!grammar_) return 0;
    int64_t extra = 1 - grammar_->min_nodes(candidate.site->state);
    for (int edge : {kChild, kSibling}) extra += has_edge(choice, edge) * grammar_->min_nodes(candidate.states[edge]);
    return extra;
  }

  // ---- Choosing a node's labels.

  // Returns the `count` best labels that the grammar allows. The unknown label is one only if there is no other.
  Candidates top_labels(Site& site, const Outcomes& outcomes, size_t count, Order order, Allow allow) {
    const int32_t* kinds = request_.kind ? request_.kind + site.node.memory->first_token : nullptr;
    const Grammar::Rules rules = grammar_ ? grammar_->rules(site.state, kinds) : Grammar::Rules{};
    const auto flags_of = [&](int label) {
      if (!grammar_) return kAnyBits;
      const int flags = grammar_->flags(rules, label);
      return allow == Allow::kCheapest ? cheapest_only(flags) : flags;
    };
    const auto scores_of = [&](int label, int flags) {
      Scores scores = outcomes.scores(label);
      for (int choice = 0; choice < kChoices; ++choice) {
        if (!allows(flags, choice) || !(scores[choice] > kImpossible)) scores[choice] = -INFINITY;
      }
      return scores;
    };
    const auto offer = [&](int label) {
      const int flags = flags_of(label);
      if (!flags) return;
      if (order == Order::kByLabel) return labels_.offer(outcomes.bound[label], {label, {}});
      const Scores scores = scores_of(label, flags);
      labels_.offer(*std::max_element(scores.begin(), scores.end()), {label, scores});
    };

    // Bits only lower a probability. So once the likeliest label is scored, few others can still win.
    labels_.reset(count, order == Order::kByLabel ? kLeastLikely : kImpossible);
    const int first = grammar_ ? kUnknown + 1 : 0;
    const int likeliest = outcomes.model.kernels.argmax(outcomes.bound, outcomes.labels);
    if (likeliest >= first) offer(likeliest);
    const float* const end = outcomes.bound + outcomes.labels;
    for (const float* next = outcomes.bound + first;; ++next) {
      next = std::find_if(next, end, [least = labels_.threshold()](float bound) { return bound > least; });
      if (next == end) break;
      if (next != outcomes.bound + likeliest) offer(int(next - outcomes.bound));
    }
    const bool blocked = grammar_ && order == Order::kByOutcome && labels_.ranked().empty();
    if (blocked) offer(kUnknown);

    Candidates found = {decoder_.arena().take<Candidate>(labels_.ranked().size()), 0, blocked};
    for (const auto& [rank, item] : labels_.ranked()) {
      const Scores scores = order == Order::kByLabel ? scores_of(item.label, flags_of(item.label)) : item.scores;
      Candidate* candidate = new (found.first + found.count++) Candidate{&site, item.label, scores};
      for (int edge = 0; grammar_ && edge < kEdges; ++edge) {
        candidate->states[edge] = grammar_->successor(rules, item.label, edge);
      }
    }
    return found;
  }

  static bool underflows(const Candidates& candidates) {
    return std::all_of(candidates.begin(), candidates.end(),
                       [](const Candidate& own) { return own.best_score < kUnderflow; });
  }

  // Finds all that a beam may need of a node. Where the label comes first, labels are ranked without their bits,
  // unless all that a grammar allows is too improbable for that.
  void keep_candidates(Site& site, const Outcomes& outcomes) {
    const bool label_first = outcomes.model.config.label_first;
    const size_t count = label_first || grammar_ ? std::max(request_.beam, kFewestCandidates) : request_.beam;
    const auto keep = [&](Order order) {
      site.best = top_labels(site, outcomes, count, order, Allow::kAll);
      if (grammar_) site.cheapest = top_labels(site, outcomes, 1, order, Allow::kCheapest);
    };
    if (label_first) keep(Order::kByLabel);
    if (!label_first || (grammar_ && (underflows(site.best) || underflows(site.cheapest)))) keep(Order::kByOutcome);
  }

  // ---- Greedy search.

  Option best_outcome(Site& site, const Outcomes& outcomes, Allow allow) {
    const Candidates found = top_labels(site, outcomes, 1, Order::kByOutcome, allow);
    if (found.count == 0) {  // Nothing at all is allowed, so the unknown label ends this branch.
      return {nullptr, decoder_.arena().make(Candidate{&site, kUnknown, outcomes.scores(kUnknown)}), 0, true, 0};
    }
    const int choice = found.first->best_choice();
    return {nullptr, found.first, choice, found.blocked, extra_nodes(*found.first, choice)};
  }

  // Under a grammar, the first outcome that cannot be completed within the node limit is given up. From then on the
  // tree is finished as cheaply as it can be.
  void label_greedily(Task& task, Site& site, const Outcomes& outcomes) {
    Tree& tree = task.beam[0];
    Option option = {};
    if (!task.is_out_of_room) {
      option = best_outcome(site, outcomes, Allow::kAll);
      task.is_out_of_room = grammar_ && option.extra_nodes > tree.spare;
    }
    if (task.is_out_of_room) option = best_outcome(site, outcomes, Allow::kCheapest);
    extend(tree, task, option);
    tree.rank = tree.score;
  }

  // ---- Beam search.

  void step_beam(Task& task) {
    options_.reset(request_.beam, kImpossible);
    for (const Tree& tree : task.beam) {
      decoder_.stop_if_cancelled();
      if (tree.is_growing()) {
        offer_options(task, tree);
      } else {
        options_.offer(tree.rank, {&tree, nullptr, 0, false, 0});
      }
    }

    task.next_beam.resize(options_.ranked().size());
    Tree* tree = task.next_beam.data();
    for (const auto& [rank, option] : options_.ranked()) {
      *tree = *option.origin;
      tree->rank = rank;
      if (option.candidate) extend(*tree, task, option);
      ++tree;
    }
    std::swap(task.beam, task.next_beam);

    // Without a reward a rank only falls, so no hypothesis can pass a finished one, and those below `n_best` finished
    // ones can be dropped. Under a grammar they stay, because what they give up decides whether a result is cut.
    const bool ranks_can_rise = request_.length_reward > 0;
    int finished = 0;
    task.is_open = false;
    for (size_t place = 0; place < task.beam.size(); ++place) {
      if (task.beam[place].is_growing()) {
        task.is_open = true;
      } else if (++finished == request_.n_best && !ranks_can_rise) {
        if (!grammar_) task.beam.resize(place + 1);
        break;
      }
    }
  }

  // Offers the outcomes of a hypothesis's next node that a grammar can complete within the node limit. If there are
  // none, it offers the node's cheapest.
  void offer_options(Task& task, const Tree& tree) {
    const Site& site = *site_of(task, tree.nodes[tree.labelled]);
    bool is_stuck = true;
    for (Candidate& candidate : site.best) {
      // Most candidates cannot enter the beam with any bits. Under a grammar, even those count if they are refused.
      const float most = candidate.best_score + kEdges * std::max(request_.length_reward, 0.f);
      if (!grammar_ && tree.rank + most <= options_.threshold()) continue;
      for (int choice = 0; choice < kChoices; ++choice) {
        if (candidate.scores[choice] == -INFINITY) continue;
        const int64_t extra = extra_nodes(candidate, choice);
        if (extra <= std::max<int64_t>(tree.spare, 0)) {
          offer(task, {&tree, &candidate, choice, site.best.blocked, extra});
          is_stuck = false;
        } else {
          task.refused = std::max(task.refused, tree.rank + candidate.scores[choice] + kLastPlace * site.best.blocked);
        }
      }
    }
    if (!is_stuck) return;
    for (Candidate& candidate : site.cheapest) {
      for (int choice = 0; choice < kChoices; ++choice)
        offer(task, {&tree, &candidate, choice, site.cheapest.blocked, 0});
    }
  }

  void offer(const Task& task, const Option& option) {
    float gain = option.candidate->scores[option.choice];
    if (request_.length_reward != 0) {
      size_t opened = 0;
      for (int edge : {kChild, kSibling}) {
        opened += has_edge(option.choice, edge) && is_within_depth(*option.candidate->site, edge);
      }
      gain += request_.length_reward * float(std::min(opened, task.node_limit - option.origin->nodes.size()));
    }
    if (option.blocked) gain += kLastPlace;
    options_.offer(option.origin->rank + gain, option);
  }

  struct ScoredLabel {
    int label;
    Scores scores;
  };

  Decoder& decoder_;
  const Request& request_;
  const Grammar* grammar_;
  std::vector<Task> tasks_;
  std::vector<Site*> new_sites_;
  std::vector<const Node*> new_nodes_;
  Best<ScoredLabel> labels_;
  Best<Option> options_;
};

}  // namespace

void search_group(Decoder& decoder, const Request& request, const Grammar* grammar, const Sentence* sentences,
                  size_t count, std::vector<FoundNode>* nodes) {
  Search search(decoder, request, grammar, sentences, count);
  if (request.beam > 1) {
    search.beam();
  } else {
    search.greedy();
  }
  search.write_results(nodes);
}

}  // namespace drnn
