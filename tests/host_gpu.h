// Enough of CUDA to run our kernels' own source on a CPU.
//
// Blocks run one after another. Each thread of a block is a coroutine that runs until its next
// barrier, and launches take the threads in rising and falling order by turns. A thread that reads
// a neighbour's value without a barrier in between therefore gets a wrong one.
#undef _FORTIFY_SOURCE  // its longjmp refuses to change stacks
#include <math.h>
#include <setjmp.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <functional>
#include <utility>

#define __global__
#define __device__
#define __restrict__
#define __launch_bounds__(n)
#define __shared__ static
#define __align__(n) __attribute__((aligned(n)))

static struct { unsigned x, y; } threadIdx, blockIdx, blockDim;
static int min(int a, int b) { return a < b ? a : b; }
static float cospif(float x) { return cos(M_PI * x); }

namespace host {
enum Fault { NONE, WRONG_ARGUMENTS, BARRIER_MISSED };
enum { MOST_THREADS = 512, STACK = 33 * 1024 + 64 };

static struct Thread { jmp_buf place; bool begun, done; } threads[MOST_THREADS], *running;
static char stacks[MOST_THREADS][STACK];
static jmp_buf scheduler;
static std::function<void()> body;

__attribute__((noinline)) static void yield() {
  if (!_setjmp(running->place)) _longjmp(scheduler, 1);
}

static void work() {
  for (;;) body(), running->done = true, yield();
}

__attribute__((noinline)) static void resume(int i) {
  running = threads + i;
  threadIdx = {i % blockDim.x, i / blockDim.x};
  if (_setjmp(scheduler)) return;
  if (running->begun) _longjmp(running->place, 1);
  ucontext_t start;
  getcontext(&start);
  start.uc_stack.ss_sp = stacks[i], start.uc_stack.ss_size = STACK;
  makecontext(&start, work, 0);
  running->begun = true;
  setcontext(&start);
}

static Fault run_block(bool backwards) {
  int n = blockDim.x * blockDim.y, done = 0;
  for (int i = 0; i < n; i++) threads[i].done = false;
  while (!done) {
    for (int i = 0; i < n; i++) resume(backwards ? n - 1 - i : i);
    for (int i = 0; i < n; i++) done += threads[i].done;
  }
  if (done == n) return NONE;
  for (int i = 0; i < n; i++) threads[i].begun = false;
  return BARRIER_MISSED;
}

template <class T> T read(void* bytes) {
  T value;
  memcpy(&value, bytes, sizeof(T));
  return value;
}

// `shape` is the grid, the block, the direction, and the number of arguments.
template <class... T, size_t... I>
int launch(void (*kernel)(T...), int* shape, void** arguments, int* sizes, std::index_sequence<I...>) {
  if (shape[5] != sizeof...(T) || ((sizes[I] != sizeof(T)) || ...)) return WRONG_ARGUMENTS;
  body = [&] { kernel(read<T>(arguments[I])...); };
  blockDim = {unsigned(shape[2]), unsigned(shape[3])};
  for (int i = 0, n = shape[0] * shape[1]; i < n; i++) {
    unsigned block = shape[4] ? n - 1 - i : i;
    blockIdx = {block % shape[0], block / shape[0]};
    if (Fault fault = run_block(shape[4])) return fault;
  }
  return NONE;
}

template <class... T> int launch(void (*kernel)(T...), int* shape, void** arguments, int* sizes) {
  return launch(kernel, shape, arguments, sizes, std::index_sequence_for<T...>());
}
}  // namespace host

static void __syncthreads() { host::yield(); }

#define EXPORT(name)                                                       \
  extern "C" int launch_##name(int* shape, void** arguments, int* sizes) { \
    return host::launch(name, shape, arguments, sizes);                    \
  }
