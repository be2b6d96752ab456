"""The sizes that decide how much memory training takes. The kernels and the model of memory both read them."""

# What the driver and the libraries take of a GPU, beside PyTorch's allocator.
RUNTIME_BYTES = 1 << 30
# The logits that the head holds at once.
CHUNK_LOGITS = {"cpu": 1 << 23, "cuda": 1 << 28}
# What a batch of the decoder may hold, as its rows times its longest prompt and answer.
CPU_DECODED_TOKENS, GPU_DECODED_TOKENS = 1 << 14, 1 << 17
# The most numbers of 4-bit experts that are expanded at once. They are of one matrix of one layer.
EXPANDED_NUMBERS = 1 << 29
# FlashAttention takes no wider head. Gemma 4's global layers have them.
WIDEST_HEAD = 256
# The moments of 8-bit AdamW that share a scale.
ADAM8_BLOCK = 256
# The tokens that a tiled MLP works on at once.
TILE_TOKENS = 1 << 15
# transformers' own default is 50 GB. One tensor that is larger than this gets a shard of its own.
SHARD_BYTES = 4 * 10**9
