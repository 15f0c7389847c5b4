#include "torch_backend/heap.h"

#include <pthread.h>

#include <algorithm>
#include <deque>
#include <memory>
#include <mutex>

#include "torch_backend/errors.h"

namespace rankfold::pytorch {
namespace {

class HeapAllocator final : public c10::Allocator {
 public:
  c10::DataPtr allocate(size_t bytes) override {
    std::unique_ptr<Block> block = take_cached_block(bytes);
    if (!block) {
      block = std::make_unique<Block>(bytes);
      check(rankfold_malloc(&block->memory, bytes));
    }
    void* const memory = block->memory;
    return {memory, block.release(), release_block, c10::kCPU};
  }
  void copy_data(void* to, const void* from, size_t bytes) const override {
    default_copy_data(to, from, bytes);
  }

 private:
  static constexpr size_t kMaxCachedBytes = size_t{2} << 30;
  static constexpr size_t kMaxCachedBlocks = 32;

  struct Block {
    explicit Block(size_t size) : bytes(size) {}
    Block(const Block&) = delete;
    Block& operator=(const Block&) = delete;
    ~Block() { rankfold_free(memory); }
    size_t bytes;
    void* memory = nullptr;
  };
  struct BlockCache {
    std::mutex mutex;
    std::deque<std::unique_ptr<Block>> blocks;  // Most recently freed first.
    size_t bytes = 0;
  };

  static BlockCache*& get_cache() {
    // Never destroyed, because tensors may outlive static objects. A forked child cannot use its parent's
    // blocks.
    static BlockCache* current = [] {
      pthread_atfork(nullptr, nullptr, [] { get_cache() = new BlockCache; });
      return new BlockCache;
    }();
    return current;
  }

  static std::unique_ptr<Block> take_cached_block(size_t bytes) {
    const std::lock_guard lock(get_cache()->mutex);
    auto& blocks = get_cache()->blocks;
    const auto found =
        std::find_if(blocks.begin(), blocks.end(), [&](const auto& block) { return block->bytes == bytes; });
    if (found == blocks.end()) return nullptr;
    std::unique_ptr<Block> block = std::move(*found);
    blocks.erase(found);
    get_cache()->bytes -= bytes;
    return block;
  }

  static void release_block(void* block) {
    const std::lock_guard lock(get_cache()->mutex);
    auto& blocks = get_cache()->blocks;
    get_cache()->bytes += blocks.emplace_front(static_cast<Block*>(block))->bytes;
    for (; blocks.size() > kMaxCachedBlocks || get_cache()->bytes > kMaxCachedBytes; blocks.pop_back())
      get_cache()->bytes -= blocks.back()->bytes;
  }
};

}  // namespace

c10::Allocator& get_heap_allocator() {
  static auto* const allocator = new HeapAllocator;
  return *allocator;
}

}  // namespace rankfold::pytorch
