// A C interface to TensorRT, compiled on first use against the headers of the installed version.
// One source serves TensorRT-RTX 1.x and standard TensorRT 10.15 and 11.x. abi.rs and shim.rs mirror it.

#include <NvInfer.h>
#include <NvOnnxParser.h>

#include <algorithm>
#include <map>
#include <memory>
#include <mutex>
#include <string>

using namespace nvinfer1;

extern "C" {

using LogFn = void (*)(int32_t severity, char const* message);
using PhaseFn = bool (*)(void const* cancel, char const* name, int32_t done, int32_t steps);
using LayerTimeFn = void (*)(void* sink, char const* name, float milliseconds);
using WriteFn = bool (*)(void* sink, void const* bytes, size_t size);

struct EbShape {
    int32_t rank;
    int64_t dims[8];
};

struct EbRange {
    int32_t profile;
    char const* input;
    EbShape bounds[3]; // minimum, optimum, maximum
};

struct EbBuild {
    char const* onnxPath;
    EbRange const* ranges;
    size_t rangeCount;
    int32_t profileCount;
    int32_t const* targets;
    size_t targetCount;
    int64_t workspaceBytes;    // negative: TensorRT's default
    int32_t optimizationLevel; // negative: TensorRT's default
    int32_t maxAuxStreams;
    bool tf32;
    bool onlyMeasures; // the plan will not be run
    void const* timingCache;
    size_t timingCacheSize;
    bool mayReplaceTimingCache;
    PhaseFn phase;
    void const* cancel;
    WriteFn write;
    void* planSink;
    void* timingCacheSink;
};

struct EbBinding {
    char const* name;
    int32_t dataType;
    bool isInput;
    bool isPlainDeviceBuffer;
    EbShape shape;
};

} // extern "C"

namespace {

static_assert(Dims::MAX_DIMS == 8, "EbShape holds eight dimensions");

// TensorRT keeps the first logger that it is given for the life of the process.
struct Logger : ILogger {
    LogFn callback = nullptr;

    void log(Severity severity, char const* message) noexcept override {
        if (callback != nullptr) {
            callback(static_cast<int32_t>(severity), message);
        }
    }
} logger;

bool fail(std::string const& message) {
    logger.log(ILogger::Severity::kERROR, message.c_str());
    return false;
}

struct Monitor : IProgressMonitor {
    EbBuild const& request;
    std::mutex turn; // the builder reports from several threads
    std::map<std::string, int32_t> steps;

    explicit Monitor(EbBuild const& request) : request(request) {}
    void phaseStart(char const* name, char const*, int32_t count) noexcept override {
        std::lock_guard<std::mutex> lock(turn);
        request.phase(request.cancel, name, 0, steps[name] = count);
    }
    bool stepComplete(char const* name, int32_t step) noexcept override {
        std::lock_guard<std::mutex> lock(turn);
        return request.phase(request.cancel, name, step + 1, steps[name]);
    }
    void phaseFinish(char const*) noexcept override {}
};

struct PlanWriter : IStreamWriter {
    EbBuild const& request;

    explicit PlanWriter(EbBuild const& request) : request(request) {}
    int64_t write(void const* bytes, int64_t size) override {
        return request.write(request.planSink, bytes, static_cast<size_t>(size)) ? size : -1;
    }
};

struct Profiler : IProfiler {
    LayerTimeFn callback = nullptr;
    void* sink = nullptr;

    void reportLayerTime(char const* name, float milliseconds) noexcept override {
        if (sink != nullptr) {
            callback(sink, name, milliseconds);
        }
    }
};

Dims toDims(EbShape const& shape) {
    Dims dims{};
    dims.nbDims = shape.rank;
    std::copy_n(shape.dims, Dims::MAX_DIMS, dims.d);
    return dims;
}

EbShape toShape(Dims const& dims) {
    EbShape shape{};
    shape.rank = dims.nbDims;
    std::copy_n(dims.d, std::max(dims.nbDims, 0), shape.dims);
    return shape;
}

bool parse(nvonnxparser::IParser& parser, char const* path) {
    if (parser.parseFromFile(path, static_cast<int>(ILogger::Severity::kWARNING))) {
        return true;
    }
    for (int at = 0; at < parser.getNbErrors(); ++at) {
        auto const* error = parser.getError(at);
        // A node need have no name, and the parser then leaves out its operator too.
        fail("cannot parse #" + std::to_string(error->node()) + ": " + error->desc());
    }
    return false;
}

bool addProfiles(IBuilder& builder, IBuilderConfig& config, EbBuild const& request) {
    for (int32_t number = 0; number < request.profileCount; ++number) {
        IOptimizationProfile* profile = builder.createOptimizationProfile(); // owned by the builder
        if (profile == nullptr) {
            return fail("cannot create an optimization profile");
        }
        for (size_t at = 0; at < request.rangeCount; ++at) {
            EbRange const& range = request.ranges[at];
            for (int32_t bound = 0; range.profile == number && bound < 3; ++bound) {
                if (!profile->setDimensions(range.input, static_cast<OptProfileSelector>(bound), toDims(range.bounds[bound]))) {
                    return fail(std::string("a shape of input \"") + range.input + "\" was refused");
                }
            }
        }
        if (config.addOptimizationProfile(profile) != number) {
            return fail("profile " + std::to_string(number) + " was refused");
        }
    }
    return true;
}

// Standard TensorRT always builds for the GPU that is present.
bool setTargets([[maybe_unused]] IBuilderConfig& config, [[maybe_unused]] EbBuild const& request) {
#ifdef TRT_MAJOR_RTX
    bool accepted = config.setNbComputeCapabilities(static_cast<int32_t>(request.targetCount));
    for (size_t at = 0; accepted && at < request.targetCount; ++at) {
        accepted = config.setComputeCapability(static_cast<ComputeCapability>(request.targets[at]), static_cast<int32_t>(at));
    }
    return accepted || fail("the target list was refused");
#else
    return true;
#endif
}

bool build(EbBuild const& request) {
    // Declared first, so that they outlive the builder and the configuration that use them.
    Monitor monitor(request);
    std::unique_ptr<ITimingCache> timingCache;
    std::unique_ptr<IBuilder> builder(createInferBuilder(logger));
    if (!builder) {
        return fail("cannot create a builder");
    }
    auto const stronglyTyped = 1U << static_cast<uint32_t>(NetworkDefinitionCreationFlag::kSTRONGLY_TYPED);
    std::unique_ptr<INetworkDefinition> network(builder->createNetworkV2(stronglyTyped));
    std::unique_ptr<IBuilderConfig> config(builder->createBuilderConfig());
    if (!network || !config) {
        return fail("cannot create a network");
    }
    // The parser owns the weights, so it lives until the build ends.
    std::unique_ptr<nvonnxparser::IParser> parser(nvonnxparser::createParser(*network, logger));
    if (!parser) {
        return fail("cannot create an ONNX parser");
    }
    if (!parse(*parser, request.onnxPath) || !addProfiles(*builder, *config, request) || !setTargets(*config, request)) {
        return false;
    }
#ifdef TRT_MAJOR_RTX
    // With this flag, TensorRT-RTX 1.6 crashes at the first enqueue.
    if (request.onlyMeasures) {
        config->setFlag(BuilderFlag::kREQUIRE_USER_ALLOCATION);
    }
#endif
    request.tf32 ? config->setFlag(BuilderFlag::kTF32) : config->clearFlag(BuilderFlag::kTF32);
    if (request.workspaceBytes >= 0) {
        config->setMemoryPoolLimit(MemoryPoolType::kWORKSPACE, static_cast<size_t>(request.workspaceBytes));
    }
    if (request.optimizationLevel >= 0) {
        config->setBuilderOptimizationLevel(request.optimizationLevel);
    }
    config->setMaxAuxStreams(request.maxAuxStreams);
    config->setProgressMonitor(&monitor);
    // With this, the verbose log lists each kernel with its tensors and its ONNX nodes.
    config->setProfilingVerbosity(ProfilingVerbosity::kDETAILED);
#ifndef TRT_MAJOR_RTX
    timingCache.reset(config->createTimingCache(request.timingCache, request.timingCacheSize));
    if (!timingCache && !request.mayReplaceTimingCache) {
        return fail("the file given as a timing cache is not one that this TensorRT reads; remove it, or name another");
    }
    if (!timingCache || !config->setTimingCache(*timingCache, false)) {
        logger.log(ILogger::Severity::kWARNING, "the timing cache is damaged or from another GPU; starting a new one");
        timingCache.reset(config->createTimingCache(nullptr, 0));
        if (!timingCache || !config->setTimingCache(*timingCache, false)) {
            return fail("cannot create a timing cache");
        }
    }
#endif
    PlanWriter writer(request);
    if (!builder->buildSerializedNetworkToStream(*network, *config, writer)) {
        return false;
    }
    std::unique_ptr<IHostMemory> timings(timingCache ? config->getTimingCache()->serialize() : nullptr);
    return !timings || request.write(request.timingCacheSink, timings->data(), timings->size());
}

} // namespace

// In each of these, members are destroyed in reverse order, as TensorRT requires.
struct EbEngine {
    std::unique_ptr<IRuntime> runtime;
    std::unique_ptr<ICudaEngine> engine;
};

// The kernels that TensorRT-RTX has compiled. Standard TensorRT has its own in the plan.
struct EbKernels {
#ifdef TRT_MAJOR_RTX
    std::unique_ptr<IRuntimeConfig> maker;
    std::unique_ptr<IRuntimeCache> cache;
#endif
};

struct EbContext {
    Profiler profiler;
    std::unique_ptr<IRuntimeConfig> config;
    std::unique_ptr<IExecutionContext> context;

    char const* name(int32_t slot) const { return context->getEngine().getIOTensorName(slot); }
};

extern "C" {

// Returns the version of the headers, in the form of getInferLibVersion().
int32_t eb_start(LogFn log) noexcept {
    logger.callback = log;
    return NV_TENSORRT_VERSION;
}

bool eb_build(EbBuild const* request) noexcept {
    try {
        return build(*request);
    } catch (std::exception const& error) {
        return fail(error.what());
    }
}

bool eb_register_plugins(char const* path) noexcept {
    IPluginRegistry* registry = getPluginRegistry();
    return registry != nullptr && registry->loadLibrary(path) != nullptr;
}

EbEngine* eb_load_engine(void const* plan, size_t size) noexcept {
    auto loaded = std::make_unique<EbEngine>();
    loaded->runtime.reset(createInferRuntime(logger));
    loaded->engine.reset(loaded->runtime ? loaded->runtime->deserializeCudaEngine(plan, size) : nullptr);
    return loaded->engine ? loaded.release() : nullptr;
}

EbKernels* eb_kernels([[maybe_unused]] EbEngine* engine, [[maybe_unused]] void const* saved, [[maybe_unused]] size_t size) noexcept {
    auto made = std::make_unique<EbKernels>();
#ifdef TRT_MAJOR_RTX
    made->maker.reset(engine->engine->createRuntimeConfig());
    made->cache.reset(made->maker ? made->maker->createRuntimeCache() : nullptr);
    if (!made->cache) {
        return nullptr;
    }
    if (size > 0 && !made->cache->deserialize(saved, size)) {
        logger.log(ILogger::Severity::kWARNING, "the saved kernels are damaged or for another GPU; compiling new ones");
    }
#endif
    return made.release();
}

// It starts in profile 0. As in NVIDIA's own runtimes, contexts share a cache and no configuration.
EbContext* eb_context(EbEngine* engine, [[maybe_unused]] EbKernels* kernels) noexcept {
    auto made = std::make_unique<EbContext>();
    made->config.reset(engine->engine->createRuntimeConfig());
    if (!made->config) {
        return nullptr;
    }
    made->config->setExecutionContextAllocationStrategy(ExecutionContextAllocationStrategy::kUSER_MANAGED);
#ifdef TRT_MAJOR_RTX
    // The default swaps in faster kernels in the background, so two calls could differ.
    made->config->setDynamicShapesKernelSpecializationStrategy(DynamicShapesKernelSpecializationStrategy::kEAGER);
    made->config->setRuntimeCache(*kernels->cache);
#endif
    made->context.reset(engine->engine->createExecutionContext(made->config.get()));
    if (!made->context) {
        return nullptr;
    }
    // Plans are built with detailed verbosity, whose markers would slow every enqueue.
    made->context->setNvtxVerbosity(ProfilingVerbosity::kNONE);
    return made.release();
}

bool eb_save_kernels([[maybe_unused]] EbKernels* self, [[maybe_unused]] WriteFn write, [[maybe_unused]] void* sink) noexcept {
#ifdef TRT_MAJOR_RTX
    std::unique_ptr<IHostMemory> saved(self->cache->serialize());
    return saved && write(sink, saved->data(), saved->size());
#else
    return true;
#endif
}

void eb_free_engine(EbEngine* self) noexcept {
    delete self;
}

void eb_free_kernels(EbKernels* self) noexcept {
    delete self;
}

void eb_free_context(EbContext* self) noexcept {
    delete self;
}

// False past the last binding.
bool eb_binding(EbEngine* self, int32_t slot, EbBinding* binding) noexcept {
    ICudaEngine const& engine = *self->engine;
    if (slot >= engine.getNbIOTensors()) {
        return false;
    }
    char const* name = engine.getIOTensorName(slot);
    bool plain = engine.getTensorLocation(name) == TensorLocation::kDEVICE;
    for (int32_t profile = 0; profile < engine.getNbOptimizationProfiles(); ++profile) {
        plain = plain && engine.getTensorFormat(name, profile) == TensorFormat::kLINEAR;
    }
    bool const isInput = engine.getTensorIOMode(name) == TensorIOMode::kINPUT;
    *binding = {name, static_cast<int32_t>(engine.getTensorDataType(name)), isInput, plain, toShape(engine.getTensorShape(name))};
    return true;
}

int32_t eb_profile_count(EbEngine* self) noexcept {
    return self->engine->getNbOptimizationProfiles();
}

EbShape eb_profile_shape(EbEngine* self, int32_t slot, int32_t profile, int32_t bound) noexcept {
    return toShape(self->engine->getProfileShape(self->engine->getIOTensorName(slot), profile, static_cast<OptProfileSelector>(bound)));
}

int64_t eb_scratch_bytes(EbEngine* self, int32_t profile) noexcept {
    return self->engine->getDeviceMemorySizeForProfileV2(profile);
}

bool eb_select_profile(EbContext* self, int32_t profile, cudaStream_t stream) noexcept {
    return self->context->setOptimizationProfileAsync(profile, stream);
}

// Zero on an error, too.
size_t eb_scratch_for_shapes(EbContext* self) noexcept {
    return self->context->updateDeviceMemorySizeForShapes();
}

void eb_set_scratch(EbContext* self, void* memory, int64_t size) noexcept {
    self->context->setDeviceMemoryV2(memory, size);
}

bool eb_set_shape(EbContext* self, int32_t slot, EbShape const* shape) noexcept {
    return self->context->setInputShape(self->name(slot), toDims(*shape));
}

EbShape eb_shape(EbContext* self, int32_t slot) noexcept {
    return toShape(self->context->getTensorShape(self->name(slot)));
}

bool eb_set_address(EbContext* self, int32_t slot, void* memory) noexcept {
    return self->context->setTensorAddress(self->name(slot), memory);
}

bool eb_can_capture([[maybe_unused]] EbContext* self, [[maybe_unused]] cudaStream_t stream) noexcept {
#ifdef TRT_MAJOR_RTX
    return self->context->isStreamCapturable(stream);
#else
    return true;
#endif
}

bool eb_enqueue(EbContext* self, cudaStream_t stream) noexcept {
    return self->context->enqueueV3(stream);
}

// With a profiler, an enqueue waits for its layers and reports them before it returns.
bool eb_enqueue_profiled(EbContext* self, cudaStream_t stream, LayerTimeFn callback, void* sink) noexcept {
    self->profiler.callback = callback;
    self->profiler.sink = sink;
    self->context->setProfiler(&self->profiler);
    bool const enqueued = self->context->enqueueV3(stream);
    self->profiler.sink = nullptr;
    return enqueued;
}

} // extern "C"
