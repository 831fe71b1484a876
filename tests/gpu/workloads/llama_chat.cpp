// Requests to llama.cpp. It prints what its own clock saw.
//
// llama_chat MODEL PROMPT:TOKENS[:PAUSE_MS[:SEQUENCES]]…    answers each request, and pauses after it
// llama_chat MODEL turns TOKENS                             takes a turn of bench.py for each line of input
#include <llama.h>
#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <thread>
#include <vector>

constexpr int WORDS = 32000, CONTEXT = 4096;

static double now_ms() {
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count();
}

struct Answer {
  double first_token_ms, tokens_per_s;
};

static Answer answer(llama_context* context, int prompt, int tokens, int sequences) {
  static llama_batch batch = llama_batch_init(CONTEXT, 0, 1);
  std::vector<llama_token> last(sequences, 100);
  // Gives each sequence `count` more tokens, and picks its next one.
  auto step = [&](int position, int count) {
    batch.n_tokens = sequences * count;
    for (int row = 0; row < batch.n_tokens; row++) {
      batch.token[row] = last[row / count], batch.pos[row] = position + row % count;
      batch.n_seq_id[row] = 1, batch.seq_id[row][0] = row / count, batch.logits[row] = row % count == count - 1;
    }
    if (llama_decode(context, batch)) exit(2);
    for (int sequence = 0; sequence < sequences; sequence++) {
      float* logits = llama_get_logits_ith(context, (sequence + 1) * count - 1);
      last[sequence] = std::max_element(logits, logits + WORDS) - logits;
    }
  };
  llama_memory_clear(llama_get_memory(context), false);
  double start_ms = now_ms();
  step(0, prompt);
  double first_ms = now_ms();
  for (int made = 1; made < tokens; made++) step(prompt + made - 1, 1);
  return {first_ms - start_ms, (tokens - 1) * 1e3 / (now_ms() - first_ms)};
}

static void take_turns(llama_context* context, int tokens) {
  for (int core; scanf("%d", &core) == 1; fflush(stdout)) {
    cpu_set_t cores = {};
    CPU_SET(core, &cores);
    sched_setaffinity(0, sizeof cores, &cores);
    double token_us = 1e6 / answer(context, 32, tokens, 1).tokens_per_s;
    long pages = 0;
    FILE* statm = fopen("/proc/self/statm", "r");
    if (fscanf(statm, "%*d %ld", &pages) != 1) exit(3);
    fclose(statm);
    printf("{\"us\": %f, \"rss_bytes\": %ld}\n", token_us, pages * getpagesize());
  }
}

int main(int argc, char** argv) {
  ggml_backend_load_all();
  auto model_settings = llama_model_default_params();
  model_settings.n_gpu_layers = 99;
  llama_model* model = llama_model_load_from_file(argv[1], model_settings);
  if (!model) return 1;
  auto settings = llama_context_default_params();
  settings.n_ctx = settings.n_batch = CONTEXT;
  settings.n_seq_max = 4, settings.kv_unified = true;
  llama_context* context = llama_init_from_model(model, settings);

  if (!strcmp(argv[2], "turns")) {
    take_turns(context, atoi(argv[3]));
  } else {
    bool counts_tokens = true;
    printf("{\"weight_bytes\": %llu, \"requests\": [", (unsigned long long)llama_model_size(model));
    for (int index = 2; index < argc; index++) {
      int prompt, tokens, pause_ms = 600, sequences = 1;
      if (sscanf(argv[index], "%d:%d:%d:%d", &prompt, &tokens, &pause_ms, &sequences) < 2) return 2;
      auto [first_token_ms, tokens_per_s] = answer(context, prompt, tokens, sequences);
      printf("%s{\"tokens\": %d, \"first_token_ms\": %.2f, \"tokens_per_s\": %.1f}", index > 2 ? ", " : "", tokens,
             first_token_ms, tokens_per_s);
      counts_tokens &= sequences == 1;
      std::this_thread::sleep_for(std::chrono::milliseconds(pause_ms));
    }
    printf("], \"counts_tokens\": %s}\n", counts_tokens ? "true" : "false");
  }
  llama_free(context);
  llama_model_free(model);
}
