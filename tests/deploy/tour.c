/* Goes through the C API and prints what it sees. tour.txt is what it printed on MXNet 1.9.1's own library.
 * It writes its files into the working folder, and frees all that it is given. */

#include <mxnet/c_predict_api.h>
#include <nnvm/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define OK(call) check(call, __LINE__)
#define REFUSED(call) printf("refused %.24s: %d\n", #call, (call) == -1 && *MXGetLastError())
#define LIST(type, ...) ((type[]){__VA_ARGS__})
#define TEXTS(...) LIST(const char*, __VA_ARGS__)
#define HANDLES(...) LIST(void*, __VA_ARGS__)

static void check(int status, int line) {
  if (status == 0) return;
  fprintf(stderr, "line %d: %s\n", line, MXGetLastError());
  exit(1);
}

static void show_floats(const char* title, const float* values, size_t count) {
  printf("%s:", title);
  for (size_t at = 0; at < count; at++) printf(" %.6f", values[at]);
  printf("\n");
}

static void show_texts(const char* title, uint32_t count, const char** texts) {
  printf("%s:", title);
  for (uint32_t at = 0; at < count; at++) printf(" %s", texts[at]);
  printf("\n");
}

static size_t size_of(NDArrayHandle array) {
  int rank;
  const int* shape;
  size_t size = 1;
  OK(MXNDArrayGetShapeEx(array, &rank, &shape));
  while (rank--) size *= (size_t)shape[rank];
  return size;
}

static void show(const char* title, NDArrayHandle array) {
  int rank;
  const int64_t* shape;
  float values[256];
  OK(MXNDArrayGetShapeEx64(array, &rank, &shape));
  for (int axis = 0; axis < rank; axis++) printf("[%d]", (int)shape[axis]);
  OK(MXNDArrayWaitToRead(array));
  OK(MXNDArraySyncCopyToCPU(array, values, size_of(array)));
  show_floats(title, values, size_of(array));
}

static void show_and_free(const char* title, NDArrayHandle array) {
  show(title, array);
  OK(MXNDArrayFree(array));
}

static void free_arrays(int count, NDArrayHandle* arrays) {
  while (count--) OK(MXNDArrayFree(arrays[count]));
}

/* Numbers between -1 and 1 that are the same everywhere. */
static void noise(float* values, size_t count) {
  static uint32_t state = 1;
  while (count--) *values++ = (float)((state = state * 1664525 + 1013904223) >> 22) / 512 - 1;
}

static NDArrayHandle filled(uint32_t rank, const uint32_t* shape) {
  NDArrayHandle array;
  float values[256];
  OK(MXNDArrayCreate(shape, rank, 1, 0, 0, &array));
  noise(values, size_of(array));
  OK(MXNDArraySyncCopyFromCPU(array, values, size_of(array)));
  return array;
}

static OpHandle find(const char* name) {
  OpHandle op;
  OK(NNGetOpHandle(name, &op));
  return op;
}

/* Calls an operator with at most one attribute, into `out` or a new array. */
static NDArrayHandle call(const char* op, int count, NDArrayHandle* inputs, const char* key, const char* value,
                          NDArrayHandle out) {
  int results = out ? 1 : 0;
  NDArrayHandle* outputs = out ? &out : NULL;
  OK(MXImperativeInvoke(find(op), count, inputs, &results, &outputs, key ? 1 : 0, &key, &value));
  return outputs[0];
}

static char* read_file(const char* path, int* size) {
  FILE* file = fopen(path, "rb");
  char* bytes = calloc(1 << 16, 1);
  *size = (int)fread(bytes, 1, (1 << 16) - 1, file);
  fclose(file);
  return bytes;
}

static void arrays(void) {
  NDArrayHandle a = filled(2, LIST(uint32_t, 3, 4)), view, none, *loaded;
  int type, id, size;
  OK(MXNDArraySlice(a, 1, 3, &view));
  OK(MXNDArraySyncCopyFromCPU(view, LIST(float, 1, 2, 3, 4, 5, 6, 7, 8), 8));
  show_and_free("slice", view);
  show("written through the slice", a);
  OK(MXNDArraySlice64(a, 0, 1, &view));
  show_and_free("slice64", view);
  OK(MXNDArrayAt(a, 2, &view));
  show_and_free("at", view);
  OK(MXNDArrayReshape(a, 3, LIST(int, 0, -1, 2), &view));
  show_and_free("reshape", view);
  OK(MXNDArrayReshape64(a, 1, LIST(int64_t, -3), false, &view));
  show_and_free("reshape64", view);

  float* memory;
  OK(MXNDArrayGetData(a, (void**)&memory));
  memory[0] = 10;
  call("_mul_scalar", 1, &a, "scalar", "2", a);
  OK(MXNDArrayWaitAll());
  show_floats("in place, seen through the address", memory, 12);

  OK(MXNDArrayCreateNone(&none));
  OK(MXNDArrayGetDType(none, &type));
  printf("type of none: %d\n", type);
  show_and_free("into none", call("dot", 2, HANDLES(a, a), "transpose_b", "true", none));
  show_and_free("concat", call("Concat", 2, HANDLES(a, a), "num_args", "2", NULL));

  OK(MXNDArrayCreateEx64(LIST(int64_t, 3), 1, 1, 2, 0, 4, &view));
  OK(MXNDArraySyncCopyFromCPU(view, LIST(int32_t, 16777217, -2, 3), 3));
  OK(MXNDArraySave("pair.nd", 2, HANDLES(a, view), TEXTS("floats", "integers")));
  OK(MXNDArrayGetContext(view, &type, &id));
  printf("context: %d %d\n", type, id);
  OK(MXNDArrayFree(view));

  uint32_t count, names;
  const char** keys;
  int32_t integers[3];
  char* bytes = read_file("pair.nd", &size);
  OK(MXNDArrayLoadFromBuffer(bytes, (size_t)size, &count, &loaded, &names, &keys));
  show_texts("loaded", names, keys);
  OK(MXNDArrayGetDType(loaded[1], &type));
  OK(MXNDArraySyncCopyToCPU(loaded[1], integers, 3));
  printf("file of %d bytes, type %d: %d %d %d\n", size, type, integers[0], integers[1], integers[2]);
  free_arrays((int)count, loaded);
  REFUSED(MXNDArrayLoadFromBuffer(bytes, 40, &count, &loaded, &names, &keys));
  free(bytes);
  REFUSED(MXNDArrayLoad("absent.nd", &count, &loaded, &names, &keys));
  REFUSED(MXNDArraySyncCopyToCPU(a, integers, 3));
  REFUSED(NNGetOpHandle("Convolve", &view));
  OK(MXNDArrayFree(a));
}

/* Applies an operator, with its attributes, to a symbol that it frees. */
static SymbolHandle layer(const char* op, const char* name, SymbolHandle input, uint32_t count, const char** keys,
                          const char** values) {
  SymbolHandle node;
  OK(MXSymbolCreateAtomicSymbol(find(op), count, keys, values, &node));
  OK(MXSymbolCompose(node, name, 1, TEXTS("data"), &input));
  OK(MXSymbolFree(input));
  return node;
}

static SymbolHandle network(void) {
  SymbolHandle x, copy, internals;
  OK(MXSymbolCreateVariable("data", &x));
  x = layer("Convolution", "conv", x, 3, TEXTS("kernel", "num_filter", "no_bias"), TEXTS("(2,2)", "2", "1"));
  x = layer("BatchNorm", "norm", x, 1, TEXTS("fix_gamma"), TEXTS("False"));
  x = layer("Activation", "tanh", x, 1, TEXTS("act_type"), TEXTS("tanh"));
  x = layer("FullyConnected", "fc", x, 1, TEXTS("num_hidden"), TEXTS("3"));
  uint32_t count;
  const char **names, *text;
  int found;
  OK(MXSymbolSetAttr(x, "lr_mult", "0.5"));
  OK(MXSymbolGetAttr(x, "lr_mult", &text, &found));
  printf("lr_mult: %d %s\n", found, text);
  OK(MXSymbolListAttrShallow(x, &count, &names));
  printf("attributes: %u\n", count);
  x = layer("SoftmaxOutput", "softmax", x, 0, NULL, NULL);

  OK(MXSymbolSaveToFile(x, "net-symbol.json"));
  OK(MXSymbolCreateFromFile("net-symbol.json", &copy));
  OK(MXSymbolFree(x));
  OK(MXSymbolSaveToJSON(copy, &text));
  OK(MXSymbolCreateFromJSON(text, &x));
  OK(MXSymbolFree(copy));
  OK(MXSymbolGetName(x, &text, &found));
  printf("name: %d %s\n", found, text);
  OK(MXSymbolListArguments(x, &count, &names));
  show_texts("arguments", count, names);
  OK(MXSymbolListAuxiliaryStates(x, &count, &names));
  show_texts("states", count, names);
  OK(NNSymbolListInputNames(x, 0, &count, &names));
  show_texts("inputs", count, names);
  OK(MXSymbolGetInternals(x, &internals));
  OK(MXSymbolListOutputs(internals, &count, &names));
  show_texts("internals", count, names);
  OK(MXSymbolGetOutput(internals, 2, &copy));
  OK(MXSymbolFree(internals));
  OK(MXSymbolCreateGroup(2, HANDLES(copy, x), &internals));
  OK(MXSymbolGetNumOutputs(internals, &count));
  OK(MXSymbolGetName(internals, &text, &found));
  printf("group: %u outputs, named %d\n", count, found);
  OK(MXSymbolFree(internals));
  OK(MXSymbolFree(copy));
  REFUSED(MXSymbolCreateFromJSON("{\"nodes\": 3}", &copy));
  return x;
}

static void watch(const char* name, NDArrayHandle value, void* wanted) {
  if (strcmp(name, wanted) == 0) show(name, value);
  OK(MXNDArrayFree(value));
}

enum { ARGUMENTS = 7 };

static void train(SymbolHandle net) {
  size_t counts[3];
  const int* ranks[3];
  const int64_t** shapes[3];
  int complete;
  OK(MXSymbolInferShapeEx64(net, 1, TEXTS("data"), LIST(int64_t, 0, 4), LIST(int64_t, 4, 1, 3, 3), counts, ranks,
                            shapes, counts + 1, ranks + 1, shapes + 1, counts + 2, ranks + 2, shapes + 2, &complete));
  printf("complete %d: %zu %zu %zu shapes\n", complete, counts[0], counts[1], counts[2]);
  uint32_t lengths[ARGUMENTS][4], rank[ARGUMENTS];
  for (int at = 0; at < ARGUMENTS; at++) {
    for (rank[at] = 0; (int)rank[at] < ranks[0][at]; rank[at]++)
      lengths[at][rank[at]] = (uint32_t)shapes[0][at][rank[at]];
  }
  NDArrayHandle args[ARGUMENTS], grads[ARGUMENTS], states[2], *outputs;
  for (int at = 0; at < ARGUMENTS; at++) {
    args[at] = filled(rank[at], lengths[at]);
    grads[at] = at % (ARGUMENTS - 1) ? filled(rank[at], lengths[at]) : NULL;
  }
  OK(MXNDArraySyncCopyFromCPU(args[ARGUMENTS - 1], LIST(float, 0, 2, 1, 2), 4));
  for (int at = 0; at < 2; at++) {
    states[at] = filled(1, LIST(uint32_t, 2));
    call("abs", 1, states + at, NULL, NULL, states[at]);
  }

  ExecutorHandle executor;
  uint32_t count;
  OK(MXExecutorBindEX(net, 1, 0, 0, NULL, NULL, NULL, ARGUMENTS, args, grads, LIST(uint32_t, 0, 1, 1, 1, 1, 3, 0), 2,
                      states, NULL, &executor));
  OK(MXExecutorOutputs(executor, &count, &outputs));
  NDArrayHandle output = outputs[0];
  for (int step = 0; step < 3; step++) {
    OK(MXExecutorForward(executor, 1));
    OK(MXExecutorBackward(executor, 0, NULL));
    show("probabilities", output);
    for (int at = 1; at < ARGUMENTS - 1; at++)
      call("sgd_update", 2, HANDLES(args[at], grads[at]), "lr", "0.1", args[at]);
  }
  show("gradient that was written", grads[1]);
  show("gradient that was added", grads[5]);
  show("moving variance", states[1]);
  OK(MXExecutorSetMonitorCallbackEX(executor, watch, "fc_output", false));
  OK(MXExecutorForward(executor, 0));
  show_and_free("inference", output);
  OK(MXExecutorFree(executor));

  CachedOpHandle compiled;
  int results = 0;
  outputs = NULL;
  OK(MXCreateCachedOp(net, &compiled));
  OK(MXInvokeCachedOp(compiled, 9,
                      HANDLES(args[0], args[1], args[2], args[3], states[0], states[1], args[4], args[5], args[6]),
                      &results, &outputs));
  show_and_free("compiled", outputs[0]);
  OK(MXFreeCachedOp(compiled));

  OK(MXNDArraySave("net-0000.params", 7, HANDLES(args[1], args[2], args[3], args[4], args[5], states[0], states[1]),
                   TEXTS("arg:conv_weight", "arg:norm_gamma", "arg:norm_beta", "arg:fc_weight", "arg:fc_bias",
                         "aux:norm_moving_mean", "aux:norm_moving_var")));
  free_arrays(ARGUMENTS, args);
  free_arrays(ARGUMENTS, grads);
  free_arrays(2, states);
}

static void run(const char* title, PredictorHandle predictor, uint32_t examples) {
  float values[64];
  uint32_t *shape, rank, size = 1;
  noise(values, examples * 9);
  OK(MXPredSetInput(predictor, "data", values, examples * 9));
  OK(MXPredForward(predictor));
  OK(MXPredGetOutputShape(predictor, 0, &shape, &rank));
  for (uint32_t axis = 0; axis < rank; size *= shape[axis++]) printf("[%u]", shape[axis]);
  OK(MXPredGetOutput(predictor, 0, values, size));
  show_floats(title, values, size);
}

static void predict(void) {
  int size, left = 1, type;
  char *json = read_file("net-symbol.json", &size), *params = read_file("net-0000.params", &size);
  const char* name = "data";
  uint32_t starts[] = {0, 4}, shape[] = {2, 1, 3, 3}, count;
  PredictorHandle first, second;
  OK(MXPredCreate(json, params, size, 1, 0, 1, &name, starts, shape, &first));
  run("predicted", first, 2);
  float values[9] = {1, 2, 3, 4, 5, 6, 7, 8, 9};
  REFUSED(MXPredSetInput(first, "image", values, 9));
  REFUSED(MXPredSetInput(first, "data", values, 9));
  REFUSED(MXPredGetOutput(first, 1, values, 6));
  OK(MXPredFree(first));

  OK(MXPredCreatePartialOut(json, params, size, 1, 0, 1, &name, starts, shape, 1, TEXTS("fc"), &first));
  run("an inner layer", first, 2);
  OK(MXPredReshape(1, &name, starts, LIST(uint32_t, 1, 1, 3, 3), first, &second));
  OK(MXPredFree(first));
  OK(MXPredSetMonitorCallback(second, watch, "tanh_output", false));
  run("reshaped", second, 1);
  OK(MXPredFree(second));

  shape[0] = 1;
  OK(MXPredCreateEx(json, params, size, 1, 0, 1, &name, starts, shape, 1, &name, LIST(int, 0), &first));
  OK(MXPredSetInput(first, name, values, 9));
  for (int step = 0; left > 0; step++) OK(MXPredPartialForward(first, step, &left));
  OK(MXPredGetOutputType(first, 0, &type));
  OK(MXPredGetOutput(first, 0, values, 3));
  printf("type %d ", type);
  show_floats("step by step", values, 3);
  OK(MXPredFree(first));

  PredictorHandle pair[2];
  OK(MXPredCreateMultiThread(json, params, size, 1, 0, 1, &name, starts, shape, 2, pair));
  for (int at = 0; at < 2; at++) {
    run("one of two", pair[at], 1);
    OK(MXPredFree(pair[at]));
  }
  REFUSED(MXPredCreate(json, params, size / 2, 1, 0, 1, &name, starts, shape, &first));

  NDListHandle list;
  const float* data;
  const uint32_t* lengths;
  OK(MXNDListCreate(params, size, &list, &count));
  printf("list of %u ", count);
  OK(MXNDListGet(list, 4, &name, &data, &lengths, &count));
  show_floats(name, data, count == 1 ? lengths[0] : 0);
  OK(MXNDListFree(list));
  free(json);
  free(params);
}

static void descend(int key, NDArrayHandle pushed, NDArrayHandle stored, void* rate) {
  printf("updating %d\n", key);
  call("sgd_update", 2, HANDLES(stored, pushed), "lr", rate, stored);
  free_arrays(2, HANDLES(pushed, stored));
}

static void stores(void) {
  NDArrayHandle a = filled(1, LIST(uint32_t, 3)), b = filled(1, LIST(uint32_t, 3)), out = filled(1, LIST(uint32_t, 3));
  KVStoreHandle store;
  const char* kind;
  int rank, workers, roles[3];
  OK(MXKVStoreCreate("local", &store));
  OK(MXKVStoreInitEx(store, 1, TEXTS("w"), &a));
  OK(MXKVStorePushEx(store, 2, TEXTS("w", "w"), HANDLES(a, b), 0));
  OK(MXKVStorePullEx(store, 1, TEXTS("w"), &out, 0));
  show("sum", out);
  OK(MXKVStoreFree(store));

  OK(MXKVStoreCreate("local", &store));
  OK(MXKVStoreInit(store, 2, LIST(int, 3, 9), HANDLES(a, b)));
  OK(MXKVStoreSetUpdater(store, descend, "0.25"));
  OK(MXKVStorePush(store, 3, LIST(int, 9, 3, 9), HANDLES(a, b, b), 0));
  OK(MXKVStorePull(store, 1, LIST(int, 9), &out, 0));
  show("updated", out);
  REFUSED(MXKVStorePull(store, 1, LIST(int, 4), &out, 0));
  OK(MXKVStoreBarrier(store));
  OK(MXKVStoreGetType(store, &kind));
  OK(MXKVStoreGetRank(store, &rank));
  OK(MXKVStoreGetGroupSize(store, &workers));
  OK(MXKVStoreIsWorkerNode(roles) | MXKVStoreIsServerNode(roles + 1) | MXKVStoreIsSchedulerNode(roles + 2));
  printf("%s store: worker %d of %d, roles %d %d %d\n", kind, rank, workers, roles[0], roles[1], roles[2]);
  OK(MXKVStoreFree(store));
  free_arrays(3, HANDLES(a, b, out));
}

static void iterators(void) {
  FILE* file = fopen("rows.csv", "w");
  for (int row = 0; row < 5; row++) fprintf(file, "%d,%d.5\n", row, -row);
  fclose(file);
  uint32_t kinds, count;
  DataIterCreator* creators;
  DataIterHandle rows = NULL;
  OK(MXListDataIters(&kinds, &creators));
  while (kinds--) {
    const char *name, *text, **names, **types, **texts;
    OK(MXDataIterGetIterInfo(creators[kinds], &name, &text, &count, &names, &types, &texts));
    if (strcmp(name, "CSVIter") != 0) continue;
    OK(MXDataIterCreateIter(creators[kinds], 3, TEXTS("data_csv", "data_shape", "batch_size"),
                            TEXTS("rows.csv", "(2,)", "3"), &rows));
  }
  for (int epoch = 0, more, pad; epoch < 2; epoch++) {
    OK(MXDataIterBeforeFirst(rows));
    for (OK(MXDataIterNext(rows, &more)); more; OK(MXDataIterNext(rows, &more))) {
      NDArrayHandle array;
      uint64_t *index, examples;
      OK(MXDataIterGetPadNum(rows, &pad));
      OK(MXDataIterGetIndex(rows, &index, &examples));
      printf("pad %d of %d from %d ", pad, (int)examples, (int)index[0]);
      OK(MXDataIterGetData(rows, &array));
      show_and_free("rows", array);
      OK(MXDataIterGetLabel(rows, &array));
      show_and_free("labels", array);
    }
  }
  OK(MXDataIterFree(rows));
}

static void catalogue(void) {
  uint32_t count, arguments;
  AtomicSymbolCreator* creators;
  OK(MXSymbolListAtomicSymbolCreators(&count, &creators));
  while (count--) {
    const char *name, *text, **names, **types, **texts, *counter;
    OK(MXSymbolGetAtomicSymbolInfo(creators[count], &name, &text, &arguments, &names, &types, &texts, &counter, NULL));
    if (strcmp(name, "Concat") != 0) continue;
    printf("%s counted by %s, ", types[0], counter);
    show_texts("attributes", arguments - 1, names + 1);
  }
}

static void autograd(void) {
  NDArrayHandle x = filled(1, LIST(uint32_t, 3)), grad = filled(1, LIST(uint32_t, 3)), found, *first, *second;
  int before, fresh, *storages;
  bool is_on;
  OK(MXAutogradMarkVariables(1, &x, LIST(uint32_t, 3), &grad));
  OK(MXAutogradSetIsRecording(1, &before));
  OK(MXAutogradIsRecording(&is_on));
  printf("recording: %d then %d\n", before, is_on);
  OK(MXNDArrayDetach(x, &found));
  NDArrayHandle sine = call("sin", 1, &x, NULL, NULL, NULL);
  NDArrayHandle y = call("elemwise_mul", 2, HANDLES(sine, found), NULL, NULL, NULL);
  OK(MXNDArrayFree(found));
  SymbolHandle graph;
  uint32_t count;
  const char** names;
  OK(MXAutogradGetSymbol(sine, &graph));
  OK(MXSymbolListArguments(graph, &count, &names));
  printf("arguments of the recording: %u\n", count);
  OK(MXSymbolFree(graph));

  OK(MXAutogradBackward(1, &y, &x, 1));
  OK(MXNDArrayGetGradState(x, &fresh));
  OK(MXNDArrayGetGrad(x, &found));
  printf("fresh %d ", fresh);
  show_and_free("gradient, added", found);
  OK(MXAutogradComputeGradient(1, &y));
  show("added again", grad);
  OK(MXNDArraySetGradState(x, 0));
  OK(MXNDArrayGetGradState(x, &fresh));
  OK(MXNDArrayGetGrad(y, &found));
  printf("fresh %d, a result has a gradient %d\n", fresh, found != NULL);
  REFUSED(MXAutogradComputeGradient(1, &y));
  free_arrays(2, HANDLES(sine, y));

  sine = call("sin", 1, &x, NULL, NULL, NULL);
  OK(MXAutogradBackwardEx(1, &sine, NULL, 1, &x, 1, 1, 1, &first, &storages));
  NDArrayHandle slope = first[0];
  OK(MXAutogradSetIsRecording(0, &before));
  OK(MXAutogradBackwardEx(1, &slope, NULL, 1, &x, 0, 0, 1, &second, &storages));
  printf("storage %d ", storages[0]);
  show_and_free("second derivative", second[0]);
  show_and_free("first derivative", slope);

  for (int training = 1; training >= 0; training--) {
    OK(MXAutogradSetIsTraining(training, &before));
    OK(MXAutogradIsTraining(&is_on));
    printf("training: %d then %d ", before, is_on);
    show_and_free("dropout", call("Dropout", 1, &x, "p", "0.999999", NULL));
  }
  free_arrays(3, HANDLES(sine, x, grad));
}

/* Binds twice, so that a smaller batch shares the weights and the memory of a larger one. */
static void simple_bind(void) {
  SymbolHandle net;
  OK(MXSymbolCreateVariable("data", &net));
  net = layer("FullyConnected", "fc", net, 1, TEXTS("num_hidden"), TEXTS("2"));
  net = layer("BatchNorm", "norm", net, 1, TEXTS("fix_gamma"), TEXTS("False"));
  const char *weights[] = {"fc_weight", "fc_bias", "norm_gamma", "norm_beta"}, *key = "data", **keys;
  NDArrayHandle *args, *grads, *states, *buffer, *outputs, kept[3], data;
  ExecutorHandle large, small;
  uint32_t count, aux;
  int buffered = 0;
  OK(MXExecutorSimpleBindEx(net, 1, 0, 0, NULL, NULL, NULL, 4, weights, TEXTS("write", "add", "write", "add"), 1,
                            &key, LIST(int, 4, 3), LIST(uint32_t, 0, 2), 0, NULL, NULL, 0, NULL, NULL, 4, weights,
                            &buffered, NULL, NULL, &keys, &buffer, &count, &args, &grads, &aux, &states, NULL, &large));
  printf("%u arguments, %u states, gradients %d %d %d ", count, aux, !!grads[0], !!grads[1], !!grads[2]);
  show_texts("buffer", (uint32_t)buffered, keys);
  data = buffer[0];
  for (uint32_t at = 0; at < count; at++) {
    float values[16];
    noise(values, size_of(args[at]));
    OK(MXNDArraySyncCopyFromCPU(args[at], values, size_of(args[at])));
  }
  memcpy(kept, HANDLES(grads[1], states[0], states[1]), sizeof kept);
  free_arrays(3, grads + 2);
  free_arrays((int)count, args);

  OK(MXExecutorSimpleBind(net, 1, 0, 0, NULL, NULL, NULL, 0, NULL, TEXTS("write"), 1, &key, LIST(uint32_t, 3, 3),
                          LIST(uint32_t, 0, 2), 0, NULL, NULL, 0, NULL, NULL, 4, weights, &buffered, &key, &data, &keys,
                          &buffer, &count, &args, &grads, &aux, &states, large, &small));
  printf("buffer of %d ", buffered);
  show("the start of the larger batch", args[0]);
  free_arrays(buffered, buffer);
  free_arrays((int)count, args);
  free_arrays((int)count, grads);
  free_arrays((int)aux, states);
  NDArrayHandle head = filled(2, LIST(uint32_t, 3, 2));
  OK(MXExecutorForward(small, 1));
  OK(MXExecutorBackward(small, 1, &head));
  OK(MXExecutorOutputs(small, &count, &outputs));
  show_and_free("output", outputs[0]);
  show("shared gradient", kept[0]);
  show("shared mean", kept[1]);
  free_arrays(3, kept);
  free_arrays(2, HANDLES(head, data));
  OK(MXExecutorFree(small));
  OK(MXExecutorFree(large));

  int type;
  buffered = -1;
  OK(MXExecutorSimpleBindEx64(net, 1, 0, 0, NULL, NULL, NULL, 0, NULL, NULL, 1, &key, LIST(int64_t, 4, 3),
                              LIST(uint32_t, 0, 2), 1, &key, LIST(int, 1), 0, NULL, NULL, 0, NULL, &buffered, NULL,
                              NULL, NULL, NULL, &count, &args, &grads, &aux, &states, NULL, &large));
  OK(MXNDArrayGetDType(args[1], &type));
  printf("weight of type %d and size %d, gradient %d\n", type, (int)size_of(args[1]), !!grads[1]);
  free_arrays((int)count, args);
  free_arrays((int)aux, states);
  OK(MXExecutorFree(large));
  REFUSED(MXExecutorSimpleBindEx(net, 1, 0, 0, NULL, NULL, NULL, 0, NULL, NULL, 0, NULL, NULL, NULL, 0, NULL, NULL, 0,
                                 NULL, NULL, 0, NULL, &buffered, NULL, NULL, NULL, NULL, &count, &args, &grads, &aux,
                                 &states, NULL, &large));
  OK(MXSymbolFree(net));
}

static void profiler(void) {
  ProfileHandle domain, task, counter;
  NDArrayHandle x = filled(1, LIST(uint32_t, 3));
  OK(MXSetProfilerConfig(3, TEXTS("filename", "aggregate_stats", "continuous_dump"), TEXTS("trace.json", "1", "0")));
  OK(MXSetProfilerState(1));
  OK(MXProfileCreateDomain("tour", &domain));
  OK(MXProfileCreateTask(domain, "my_task", &task));
  OK(MXProfileCreateCounter(domain, "my_counter", &counter));
  OK(MXProfileDurationStart(task));
  for (int paused = 1; paused >= 0; paused--) {
    OK(MXProfilePause(paused));
    call(paused ? "arctan" : "softsign", 1, &x, NULL, NULL, x);
    OK(MXNDArrayWaitAll());
  }
  OK(MXProfileSetCounter(counter, 40000));
  OK(MXProfileAdjustCounter(counter, 2123));
  OK(MXProfileSetMarker(domain, "my_marker", "process"));
  OK(MXProfileDurationStop(task));
  const char *table, *words[] = {"softsign", "arctan", "my_task", "my_counter"};
  OK(MXSetProfilerState(0));
  OK(MXDumpProfile(1));
  OK(MXAggregateProfileStatsPrint(&table, 1));
  int size;
  char* trace = read_file("trace.json", &size);
  for (const char** word = words; word < words + 4; word++) {
    printf("%s: %d %d\n", *word, !!strstr(table, *word), !!strstr(trace, *word));
  }
  printf("level and marker: %d %d\n", !!strstr(trace, "42123"), !!strstr(trace, "my_marker"));
  free(trace);
  REFUSED(MXSetProfilerConfig(1, TEXTS("file"), TEXTS("trace.json")));
  OK(MXProfileDestroyHandle(counter));
  OK(MXProfileDestroyHandle(task));
  OK(MXProfileDestroyHandle(domain));
  OK(MXNDArrayFree(x));
}

int main(void) {
  int version;
  OK(MXGetVersion(&version));
  printf("version %d\n", version);
  arrays();
  catalogue();
  SymbolHandle net = network();
  train(net);
  OK(MXSymbolFree(net));
  predict();
  stores();
  iterators();
  autograd();
  simple_bind();
  profiler();
  OK(MXNotifyShutdown());
  return 0;
}
