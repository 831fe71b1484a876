// The baseline for the counter sampler's memory. It makes only the calls that NVIDIA requires, for one counter and with
// small buffers, gives nothing back, and prints the resident memory after each step.
#include <cuda.h>
#include <cupti_pmsampling.h>
#include <cupti_profiler_host.h>
#include <cupti_profiler_target.h>
#include <cupti_target.h>
#include <stdio.h>
#include <stdlib.h>

// Declares the parameters of a call as `name`, and makes the call.
#define CALL(name, function, type, ...)                                       \
    type name = {.structSize = type##_STRUCT_SIZE, __VA_ARGS__};              \
    if (function(&name) != CUPTI_SUCCESS) return puts(#function " failed"), 1

static void say(const char *step) {
    long pages = 0;
    FILE *file = fopen("/proc/self/statm", "r");
    if (fscanf(file, "%*d %ld", &pages) == 1) printf("| %s | %ld |\n", step, pages >> 8);
    fclose(file);
}

int main(void) {
    const char *metric = "sm__cycles_active.avg";
    say("the libraries are loaded");
    if (cuInit(0) != CUDA_SUCCESS) return puts("cuInit failed"), 1;
    CALL(started, cuptiProfilerInitialize, CUpti_Profiler_Initialize_Params);
    CALL(chip, cuptiDeviceGetChipName, CUpti_Device_GetChipName_Params);
    say("the driver has started");

    CALL(host, cuptiProfilerHostInitialize, CUpti_Profiler_Host_Initialize_Params,
         .profilerType = CUPTI_PROFILER_TYPE_PM_SAMPLING, .pChipName = chip.pChipName);
    CALL(added, cuptiProfilerHostConfigAddMetrics, CUpti_Profiler_Host_ConfigAddMetrics_Params,
         .pHostObject = host.pHostObject, .ppMetricNames = &metric, .numMetrics = 1);
    CALL(size, cuptiProfilerHostGetConfigImageSize, CUpti_Profiler_Host_GetConfigImageSize_Params,
         .pHostObject = host.pHostObject);
    CALL(image, cuptiProfilerHostGetConfigImage, CUpti_Profiler_Host_GetConfigImage_Params,
         .pHostObject = host.pHostObject, .configImageSize = size.configImageSize,
         .pConfigImage = (uint8_t *)malloc(size.configImageSize));
    say("the metric is looked up");

    CALL(enabled, cuptiPmSamplingEnable, CUpti_PmSampling_Enable_Params);
    CALL(configured, cuptiPmSamplingSetConfig, CUpti_PmSampling_SetConfig_Params,
         .pPmSamplingObject = enabled.pPmSamplingObject, .configSize = image.configImageSize,
         .pConfig = image.pConfigImage, .hardwareBufferSize = 4 << 20, .samplingInterval = 1000000,
         .triggerMode = CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL);
    CALL(running, cuptiPmSamplingStart, CUpti_PmSampling_Start_Params, .pPmSamplingObject = enabled.pPmSamplingObject);
    say("sampling has started");

    CALL(stopped, cuptiPmSamplingStop, CUpti_PmSampling_Stop_Params, .pPmSamplingObject = enabled.pPmSamplingObject);
    CALL(disabled, cuptiPmSamplingDisable, CUpti_PmSampling_Disable_Params,
         .pPmSamplingObject = enabled.pPmSamplingObject);
}
