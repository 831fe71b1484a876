-- Two processes that use the same correlation ids. The second's first kernel has no call.
CREATE TABLE StringIds (id INTEGER PRIMARY KEY, value TEXT);
INSERT INTO StringIds VALUES (1, '_Z4convv'), (2, 'cudaLaunchKernel_ptsz_v7000'), (3, 'Conv_0'), (4, 'SECRET output');
CREATE TABLE TARGET_INFO_SESSION_START_TIME (utcEpochNs);
INSERT INTO TARGET_INFO_SESSION_START_TIME VALUES (1790000000000000000);
CREATE TABLE TARGET_INFO_SYSTEM_ENV (name, value);
INSERT INTO TARGET_INFO_SYSTEM_ENV VALUES ('DeviceEnvironment', 'TOKEN=SECRET');
CREATE TABLE DIAGNOSTIC_EVENT (severity, text);
INSERT INTO DIAGNOSTIC_EVENT VALUES (2, 'Not all CUDA events might have been collected from ./run SECRET');
CREATE TABLE PROCESSES (globalPid, name);
INSERT INTO PROCESSES VALUES (1 << 48 | 5 << 24, '/opt/bin/trtexec --key SECRET'), (1 << 48 | 6 << 24, 'other');
CREATE TABLE NVTX_EVENTS (start, end, eventType, text, textId, globalTid, domainId);
INSERT INTO NVTX_EVENTS VALUES
    (1, NULL, 75, 'TensorRT', NULL, 1 << 48 | 5 << 24 | 5, 1),
    (2000000000, NULL, 59, 'run', NULL, 1 << 48 | 5 << 24 | 5, 0),
    (2000000100, 2000000900, 59, NULL, 3, 1 << 48 | 5 << 24 | 5, 1),
    (2000000100, 2000000900, 60, 'aten::add, op_id = 7', NULL, 1 << 48 | 6 << 24 | 6, 0);
CREATE TABLE CUPTI_ACTIVITY_KIND_RUNTIME (start, end, globalTid, correlationId, nameId);
INSERT INTO CUPTI_ACTIVITY_KIND_RUNTIME VALUES
    (2000000200, 2000000300, 1 << 48 | 5 << 24 | 5, 9, 2), (2000000200, 2000000300, 1 << 48 | 6 << 24 | 6, 10, 2);
CREATE TABLE CUPTI_ACTIVITY_KIND_KERNEL (start, end, streamId, correlationId, globalPid, demangledName);
INSERT INTO CUPTI_ACTIVITY_KIND_KERNEL VALUES
    (2000001000, 2000001011, 7, 9, 1 << 48 | 5 << 24, 1),
    (2000001000, 2000001022, 7, 9, 1 << 48 | 6 << 24, 1),
    (2000002000, 2000002044, 7, 10, 1 << 48 | 6 << 24, 1);
CREATE TABLE CUPTI_ACTIVITY_KIND_MEMCPY (start, end, globalPid, bytes, copyKind);
INSERT INTO CUPTI_ACTIVITY_KIND_MEMCPY VALUES (2000003000, 2000003001, 1 << 48 | 5 << 24, 5000000000, 12);
