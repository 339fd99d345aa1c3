// Memory for many small arrays that all end together.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <type_traits>
#include <vector>

namespace drnn {

class Arena {
 public:
  // Returns room for `count` values, which are not initialised. It starts at a cache line.
  template <typename T = float>
  T* take(size_t count) {
    static_assert(std::is_trivially_destructible_v<T>);
    return static_cast<T*>(take_bytes(count * sizeof(T)));
  }

  template <typename T>
  T* make(const T& value) {
    return new (take<T>(1)) T(value);
  }

  // Ends every array, but keeps the ordinary blocks for the next ones.
  void clear() {
    large_.clear();
    blocks_in_use_ = 0;
    free_bytes_ = 0;
  }

 private:
  static constexpr size_t kLineBytes = 64;
#ifdef __SANITIZE_ADDRESS__
  static constexpr size_t kBlockBytes = 0;  // Each array gets a block of its own, so that an overrun is seen.
#else
  static constexpr size_t kBlockBytes = 1 << 20;
#endif

  struct Free {
    void operator()(std::byte* block) const { operator delete(block, std::align_val_t(kLineBytes)); }
  };
  using Block = std::unique_ptr<std::byte, Free>;

  static Block allocate(size_t bytes) {
    return Block(static_cast<std::byte*>(operator new(bytes, std::align_val_t(kLineBytes))));
  }

  void* take_bytes(size_t bytes) {
    if (bytes + 1 > kBlockBytes / 4) return large_.emplace_back(allocate(bytes)).get();
    bytes = (bytes + kLineBytes - 1) / kLineBytes * kLineBytes;
    if (bytes >= free_bytes_) {
      if (blocks_in_use_ == blocks_.size()) blocks_.push_back(allocate(kBlockBytes));
      next_ = blocks_[blocks_in_use_++].get();
      free_bytes_ = kBlockBytes;
    }
    free_bytes_ -= bytes;
    next_ += bytes;
    return next_ - bytes;
  }

  std::vector<Block> blocks_;
  std::vector<Block> large_;  // one for each array that would waste much of an ordinary block
  size_t blocks_in_use_ = 0;
  size_t free_bytes_ = 0;
  std::byte* next_ = nullptr;
};

}  // namespace drnn
