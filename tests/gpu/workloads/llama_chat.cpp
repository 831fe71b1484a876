// Requests to llama.cpp, with a pause after each. Prints what its own clock saw. Usage: llama_chat MODEL PROMPT:TOKENS…
#include <llama.h>
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <thread>
#include <vector>

static double now_ms() { return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now().time_since_epoch()).count(); }

int main(int argc, char** argv) {
  ggml_backend_load_all();
  auto model_settings = llama_model_default_params();
  model_settings.n_gpu_layers = 99;
  llama_model* model = llama_model_load_from_file(argv[1], model_settings);
  if (!model) return 1;
  auto settings = llama_context_default_params();
  settings.n_ctx = 4096;
  llama_context* context = llama_init_from_model(model, settings);
  auto next = [&](llama_token* tokens, int count) {
    if (llama_decode(context, llama_batch_get_one(tokens, count))) exit(2);
    float* logits = llama_get_logits_ith(context, -1);
    return llama_token(std::max_element(logits, logits + 32000) - logits);
  };
  printf("{\"weight_bytes\": %llu, \"requests\": [", (unsigned long long)llama_model_size(model));
  for (int i = 2, prompt, count; i < argc && sscanf(argv[i], "%d:%d", &prompt, &count) == 2; i++) {
    llama_memory_clear(llama_get_memory(context), false);
    std::vector<llama_token> tokens(prompt, 100 + i);
    double start = now_ms();
    llama_token token = next(tokens.data(), prompt);
    double first = now_ms();
    for (int n = 1; n < count; n++) token = next(&token, 1);
    printf("%s{\"prompt\": %d, \"tokens\": %d, \"first_token_ms\": %.2f, \"tokens_per_s\": %.1f}", i > 2 ? ", " : "", prompt, count, first - start,
           (count - 1) * 1e3 / (now_ms() - first));
    std::this_thread::sleep_for(std::chrono::milliseconds(400 + 150 * i));
  }
  puts("]}");
  llama_free(context);
  llama_model_free(model);
}
