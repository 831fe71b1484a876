//! CUPTI's host API, which needs no GPU, and its PM sampling. Both came with 12.6.
//!
//! Only cudarc's structs are used, for the reasons that the probe's `cupti.rs` gives. `cuptiGetVersion` is never
//! called: without a driver it crashes in 13.2.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_char};
use std::mem::offset_of;
use std::path::Path;
use std::ptr::null;

use cudarc::cupti::sys::*;
use libloading::Library;
use tegralens_protocol::{Gap, GapCause};

use super::{failed, zero_pages};
use crate::host::tracing_support::TracingSupport;

/// NVIDIA's own default is 512 MiB. On an H200 at 1 kHz this holds over half a second.
const HARDWARE_BUFFER_BYTES: usize = 16 << 20;

/// How many samples one decoding holds. On an H200 each takes 22 kB, and what does not fit is lost.
const IMAGE_SAMPLES: u32 = 256;

const DRIVER: &str = "libcuda.so.1";
const HOST_LIBRARY: &str = "libnvperf_host.so";

const NOT_SUPPORTED: u32 = CUptiResult::CUPTI_ERROR_NOT_SUPPORTED as u32;

/// Each function takes a struct that begins with its own size, up to the last field that the caller knows. This fills
/// one in, makes the call, and gives the struct.
macro_rules! call {
    ($cupti:expr, $function:literal, $type:ident { $($field:ident: $value:expr),* } through $last:ident) => {{
        // SAFETY: each of these structs is numbers, pointers, and enums that have a zero.
        let mut parameters = $type { $($field: $value,)* ..unsafe { std::mem::zeroed() } };
        parameters.structSize = offset_of!($type, $last) + size_of_val(&parameters.$last);
        // SAFETY: the struct is that of the function, and what it points to outlives the call.
        unsafe { $cupti.call($function, &raw mut parameters) }.map(|()| parameters)
    }};
}

/// A function that failed, with CUPTI's code.
#[derive(Clone, Copy, Debug)]
pub(super) struct Refusal(&'static str, u32);

impl From<Refusal> for Gap {
    fn from(Refusal(function, code): Refusal) -> Self {
        const BUSY: u32 = CUptiResult::CUPTI_ERROR_HARDWARE_BUSY as u32;
        const NO_PRIVILEGE: u32 = CUptiResult::CUPTI_ERROR_INSUFFICIENT_PRIVILEGES as u32;
        const NOT_INITIALIZED: u32 = CUptiResult::CUPTI_ERROR_NOT_INITIALIZED as u32;

        match code {
            NO_PRIVILEGE => needs_root(),
            BUSY => failed("another tool, such as Nsight, DCGM or a second sampler, has the counters. Stop it"),
            NOT_SUPPORTED => {
                Gap::new(GapCause::NotOnBoard, "this chip has no PM sampling; of the Jetsons, Orin and Thor do")
            }
            NOT_INITIALIZED => failed(
                "this libcupti does not fit the driver, or has no libnvperf_host.so beside it. Install the cuda-cupti package of your CUDA release",
            ),
            _ => {
                failed(format!("{function} gave CUPTI error {code}. Check that libcupti belongs to your CUDA release"))
            }
        }
    }
}

pub(super) fn needs_root() -> Gap {
    Gap::new(
        GapCause::NeedsRoot,
        "only root may read the counters. Run the agent with sudo, or set `counters = on` for its service",
    )
}

/// The loaded libcupti. It is never unloaded, since it has threads and exit handlers.
#[derive(Clone, Copy)]
pub(super) struct Cupti(&'static Library);

fn open(path: &Path) -> Result<&'static Library, String> {
    // SAFETY: these are NVIDIA's libraries, in a process that is there to load them.
    let library = unsafe { Library::new(path) };
    library.map(|it| &*Box::leak(Box::new(it))).map_err(|error| error.to_string())
}

fn c_names(names: &[String]) -> (Vec<CString>, Vec<*const c_char>) {
    let owned: Vec<_> = names.iter().map(|name| CString::new(name.as_str()).unwrap_or_default()).collect();
    let pointers = owned.iter().map(|name| name.as_ptr()).collect();
    (owned, pointers)
}

impl Cupti {
    pub(super) fn load() -> Result<Self, Gap> {
        let absent = |detail| Gap::new(GapCause::NotOnBoard, detail);
        let path = TracingSupport::library().map_err(absent)?;
        // libcupti asks for this by name alone, and would not find it beside itself. It never asks for
        // libnvperf_target.so, which lies there too and would take another 100 MiB.
        let directories = [path.clone(), path.canonicalize().unwrap_or_default()];
        directories.iter().find_map(|beside| open(&beside.with_file_name(HOST_LIBRARY)).ok());
        // SAFETY: that library starts no thread, and nothing has called it yet.
        unsafe { zero_pages::release_in_library(HOST_LIBRARY) };
        let library = open(&path).map_err(|fault| absent(tegralens_common::cupti_discovery::not_found(Some(fault))))?;
        // SAFETY: the symbol is only looked up.
        match unsafe { library.get::<*const ()>("cuptiPmSamplingEnable".as_bytes()) } {
            Ok(_) => Ok(Self(library)),
            Err(_) => Err(absent(format!(
                "{} is older than CUPTI 12.6, which counters need. It comes with JetPack 6.1, on Orin and Thor",
                path.display()
            ))),
        }
    }

    /// Refuses a libcupti that needs a driver where there is none: its host API crashes in 13.2 and fails in 13.5. The
    /// function that is looked for came with 13.2.
    pub(super) fn check_driver(self) -> Result<(), Gap> {
        // SAFETY: the symbol is only looked up.
        let needs_driver = unsafe { self.0.get::<*const ()>("cuptiActivityGetStructSize".as_bytes()) }.is_ok();
        if needs_driver && open(DRIVER.as_ref()).is_err() {
            let detail = "from 13.2 on, libcupti needs an NVIDIA driver, and this machine has none. \
                          Get one that does not with `pip install nvidia-cuda-cupti==13.0.85`";
            return Err(Gap::new(GapCause::NotOnBoard, detail));
        }
        Ok(())
    }

    /// # Safety
    /// `parameters` must be what the function takes.
    unsafe fn call<T>(self, name: &'static str, parameters: *mut T) -> Result<(), Refusal> {
        // SAFETY: all of these functions have this type, and the caller vouches for the argument.
        let code = unsafe {
            let function = self.0.get::<unsafe extern "C" fn(*mut T) -> u32>(name.as_bytes());
            function.map_or(CUptiResult::CUPTI_ERROR_API_NOT_IMPLEMENTED as u32, |function| function(parameters))
        };
        if code == 0 { Ok(()) } else { Err(Refusal(name, code)) }
    }

    /// Starts the driver, without a context, and gives the first GPU's chip. A Tegra always has a GPU, so there a driver
    /// that finds none is not ready yet, and the fault is worth another try.
    pub(super) fn start_and_name_chip(self, is_tegra: bool) -> Result<String, Gap> {
        extern "C" fn board_clock() -> u64 {
            crate::host::clock::monotonic_ns()
        }
        type SetClock = unsafe extern "C" fn(extern "C" fn() -> u64) -> u32;

        let no_gpu = || Gap::new(GapCause::NotOnBoard, "there is no NVIDIA driver, or it finds no GPU");
        let driver = open(DRIVER.as_ref()).map_err(|_| no_gpu())?;
        // SAFETY: the types are those of the headers, and the clock lives as long as the process.
        unsafe {
            let start = driver.get::<unsafe extern "C" fn(u32) -> u32>("cuInit".as_bytes()).map_err(|_| no_gpu())?;
            match start(0) {
                0 => {}
                code if is_tegra => {
                    return Err(failed(format!("the GPU's driver is not ready: cuInit gave error {code}")));
                }
                _ => return Err(no_gpu()),
            }
            let set_clock = self.0.get::<SetClock>("cuptiActivityRegisterTimestampCallback".as_bytes());
            if let code @ 1.. = set_clock.map_or(0, |set_clock| set_clock(board_clock)) {
                return Err(Refusal("cuptiActivityRegisterTimestampCallback", code).into());
            }
        }
        call!(self, "cuptiProfilerInitialize", CUpti_Profiler_Initialize_Params {} through pPriv)?;
        let name =
            call!(self, "cuptiDeviceGetChipName", CUpti_Device_GetChipName_Params {} through pChipName)?.pChipName;
        // SAFETY: a name is a constant of the library.
        (!name.is_null()).then(|| unsafe { CStr::from_ptr(name) }.to_string_lossy().to_uppercase()).ok_or_else(no_gpu)
    }

    /// Which counters the first GPU has to spare.
    pub(super) fn availability(self) -> Result<Vec<u8>, Refusal> {
        let ask = |image: &mut [u8]| {
            call!(self, "cuptiPmSamplingGetCounterAvailability", CUpti_PmSampling_GetCounterAvailability_Params {
                counterAvailabilityImageSize: image.len(),
                pCounterAvailabilityImage: if image.is_empty() { std::ptr::null_mut() } else { image.as_mut_ptr() }
            } through pCounterAvailabilityImage)
        };
        let mut image = vec![0; ask(&mut [])?.counterAvailabilityImageSize];
        ask(&mut image).map(|_| image)
    }

    /// Opens a chip by its name. `availability` may be empty.
    pub(super) fn chip(self, name: &str, availability: Vec<u8>) -> Result<Chip, Gap> {
        const UNKNOWN_NAME: [u32; 2] =
            [CUptiResult::CUPTI_ERROR_INVALID_PARAMETER as u32, CUptiResult::CUPTI_ERROR_INVALID_CHIP_NAME as u32];

        let chip = Chip { cupti: self, name: name.to_owned(), availability };
        match chip.host(Method::Sampling).map(drop) {
            Err(Refusal(_, code)) if UNKNOWN_NAME.contains(&code) => Err(failed(format!(
                "this libcupti knows no chip {name}. Name one like orin, thor, hopper or AD102, or use a later CUPTI"
            ))),
            outcome => Ok(outcome.map(|()| chip)?),
        }
    }
}

/// How counters are read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    Sampling,
    /// Over a range of work, as Nsight Compute does.
    Ranges,
}

pub(super) struct Chip {
    cupti: Cupti,
    pub(super) name: String,
    availability: Vec<u8>,
}

struct Host(Cupti, *mut CUpti_Profiler_Host_Object);

impl Drop for Host {
    fn drop(&mut self) {
        let _ = call!(self.0, "cuptiProfilerHostDeinitialize", CUpti_Profiler_Host_Deinitialize_Params {
            pHostObject: self.1
        } through pHostObject);
    }
}

impl Chip {
    fn host(&self, method: Method) -> Result<Host, Refusal> {
        let name = CString::new(self.name.as_str()).unwrap_or_default();
        let started = call!(self.cupti, "cuptiProfilerHostInitialize", CUpti_Profiler_Host_Initialize_Params {
            profilerType: match method {
                Method::Sampling => CUpti_ProfilerType::CUPTI_PROFILER_TYPE_PM_SAMPLING,
                Method::Ranges => CUpti_ProfilerType::CUPTI_PROFILER_TYPE_RANGE_PROFILER,
            },
            pChipName: name.as_ptr(),
            pCounterAvailabilityImage: if self.availability.is_empty() { null() } else { self.availability.as_ptr() }
        } through pHostObject);
        Ok(Host(self.cupti, started?.pHostObject))
    }

    fn configure(&self, method: Method, names: &[String]) -> Result<(Host, Vec<u8>), Refusal> {
        let (host, (_owned, mut pointers)) = (self.host(method)?, c_names(names));
        call!(self.cupti, "cuptiProfilerHostConfigAddMetrics", CUpti_Profiler_Host_ConfigAddMetrics_Params {
            pHostObject: host.1, ppMetricNames: pointers.as_mut_ptr(), numMetrics: pointers.len()
        } through numMetrics)?;
        let size = call!(self.cupti, "cuptiProfilerHostGetConfigImageSize", CUpti_Profiler_Host_GetConfigImageSize_Params {
            pHostObject: host.1
        } through configImageSize)?;
        let mut image = vec![0; size.configImageSize];
        call!(self.cupti, "cuptiProfilerHostGetConfigImage", CUpti_Profiler_Host_GetConfigImage_Params {
            pHostObject: host.1, configImageSize: image.len(), pConfigImage: image.as_mut_ptr()
        } through pConfigImage)?;
        Ok((host, image))
    }

    /// How many passes these counters take, or `None` if one of them cannot be read by this method. What needs no
    /// counter, such as a duration, takes one pass too.
    pub(super) fn passes(&self, method: Method, names: &[String]) -> Option<usize> {
        let (_, mut image) = self.configure(method, names).ok()?;
        let counted = call!(self.cupti, "cuptiProfilerHostGetNumOfPasses", CUpti_Profiler_Host_GetNumOfPasses_Params {
            configImageSize: image.len(), pConfigImage: image.as_mut_ptr()
        } through numOfPasses);
        Some(counted.ok()?.numOfPasses.max(1))
    }

    /// Starts to sample the first GPU. The CUPTI of JetPack 6 may not be able to do so by time on Orin.
    pub(super) fn sample(&self, names: &[String], period_ns: u64) -> Result<Session, Refusal> {
        self.sample_by(Trigger::Time, names, period_ns).or_else(|_| self.sample_by(Trigger::Cycles, names, period_ns))
    }

    fn sample_by(&self, trigger: Trigger, names: &[String], period_ns: u64) -> Result<Session, Refusal> {
        let (cupti, (host, configuration)) = (self.cupti, self.configure(Method::Sampling, names)?);
        let enabled =
            call!(cupti, "cuptiPmSamplingEnable", CUpti_PmSampling_Enable_Params {} through pPmSamplingObject)?;
        let (sampler, names) = (enabled.pPmSamplingObject, c_names(names));
        let mut session = Session { trigger, host, sampler, configuration, names, image: Vec::new() };
        call!(cupti, "cuptiPmSamplingSetConfig", CUpti_PmSampling_SetConfig_Params {
            pPmSamplingObject: session.sampler,
            configSize: session.configuration.len(),
            pConfig: session.configuration.as_ptr(),
            hardwareBufferSize: HARDWARE_BUFFER_BYTES,
            samplingInterval: period_ns,
            triggerMode: match trigger {
                Trigger::Time => CUpti_PmSampling_TriggerMode::CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_TIME_INTERVAL,
                Trigger::Cycles => CUpti_PmSampling_TriggerMode::CUPTI_PM_SAMPLING_TRIGGER_MODE_GPU_SYSCLK_INTERVAL,
            }
        } through triggerMode)?;
        let size = call!(cupti, "cuptiPmSamplingGetCounterDataSize", CUpti_PmSampling_GetCounterDataSize_Params {
            pPmSamplingObject: session.sampler,
            pMetricNames: session.names.1.as_mut_ptr(),
            numMetrics: session.names.1.len(),
            maxSamples: IMAGE_SAMPLES
        } through counterDataSize)?;
        session.image.resize(size.counterDataSize, 0);
        call!(cupti, "cuptiPmSamplingStart", CUpti_PmSampling_Start_Params {
            pPmSamplingObject: session.sampler
        } through pPmSamplingObject)?;
        Ok(session)
    }
}

/// What ends a sample.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trigger {
    Time,
    /// A cycle of the GPU's system clock stands for a nanosecond, so a sample's length follows that clock.
    Cycles,
}

pub(super) struct Sample {
    pub(super) start_ns: u64,
    pub(super) end_ns: u64,
    pub(super) values: Vec<f64>,
}

/// Holds the GPU's counters until it is dropped.
pub(super) struct Session {
    pub(super) trigger: Trigger,
    host: Host,
    sampler: *mut CUpti_PmSampling_Object,
    /// The configuration must stay alive: CUPTI makes no copy, and reads it in each decoding.
    configuration: Vec<u8>,
    names: (Vec<CString>, Vec<*const c_char>),
    image: Vec<u8>,
}

impl Session {
    /// Returns the samples since the last call, or `None` once the hardware's buffer has overflowed, which ends the
    /// session.
    pub(super) fn take(&mut self) -> Result<Option<Vec<Sample>>, Refusal> {
        const OVERFLOWED: u32 = CUptiResult::CUPTI_ERROR_OUT_OF_MEMORY as u32;

        let (cupti, sampler, bytes, image) = (self.host.0, self.sampler, self.image.len(), self.image.as_mut_ptr());
        call!(cupti, "cuptiPmSamplingCounterDataImageInitialize", CUpti_PmSampling_CounterDataImage_Initialize_Params {
            pPmSamplingObject: sampler, counterDataSize: bytes, pCounterData: image
        } through pCounterData)?;
        let decoded = call!(cupti, "cuptiPmSamplingDecodeData", CUpti_PmSampling_DecodeData_Params {
            pPmSamplingObject: sampler, pCounterDataImage: image, counterDataImageSize: bytes
        } through overflow);
        if matches!(decoded, Err(Refusal(_, OVERFLOWED))) || decoded?.overflow != 0 {
            return Ok(None);
        }
        let held = call!(cupti, "cuptiPmSamplingGetCounterDataInfo", CUpti_PmSampling_GetCounterDataInfo_Params {
            pCounterDataImage: image, counterDataImageSize: bytes
        } through numCompletedSamples)?;
        let sample = |index| {
            let mut values = vec![0.0; self.names.1.len()];
            call!(cupti, "cuptiProfilerHostEvaluateToGpuValues", CUpti_Profiler_Host_EvaluateToGpuValues_Params {
                pHostObject: self.host.1,
                pCounterDataImage: image,
                counterDataImageSize: bytes,
                rangeIndex: index,
                ppMetricNames: self.names.1.as_mut_ptr(),
                numMetrics: values.len(),
                pMetricValues: values.as_mut_ptr()
            } through pMetricValues)?;
            let times = call!(cupti, "cuptiPmSamplingCounterDataGetSampleInfo", CUpti_PmSampling_CounterData_GetSampleInfo_Params {
                pPmSamplingObject: sampler, pCounterDataImage: image, counterDataImageSize: bytes, sampleIndex: index
            } through endTimestamp)?;
            Ok(Sample { start_ns: times.startTimestamp, end_ns: times.endTimestamp, values })
        };
        (0..held.numCompletedSamples.min(IMAGE_SAMPLES as usize)).map(sample).collect::<Result<_, _>>().map(Some)
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        let _ = call!(self.host.0, "cuptiPmSamplingStop", CUpti_PmSampling_Stop_Params {
            pPmSamplingObject: self.sampler
        } through pPmSamplingObject);
        let _ = call!(self.host.0, "cuptiPmSamplingDisable", CUpti_PmSampling_Disable_Params {
            pPmSamplingObject: self.sampler
        } through pPmSamplingObject);
    }
}
