/* A stand-in for MSVC's cl, link, lib, rc, mspdbsrv and vswhere. It is whichever of them its file is named after.
 * Under the name ninja, bash, sccache or make it imitates how that program treats processes: see "Other programs".
 *
 * It compiles nothing. It takes cl's arguments, prints what cl prints, writes a digest of its input as the
 * object, and obeys the lines of a source that begin with `//!`:
 *
 *   take MIB MS     commits and touches that much more memory, over at least that many milliseconds
 *   hold MS         keeps its memory for that long
 *   mark EVENT      records an event
 *   await NAME      waits until NAME, which is SOURCE.EVENT, has been recorded
 *   exhaust N       in the first N attempts at this source, asks for more memory than any machine has
 *   starve          the same, unless that has happened to this source before
 *   run COMMAND     runs a step, and ends with its status if it fails
 *   serve           starts mspdbsrv, unless it is running
 *   fail            ends with an ordinary error
 *
 * It can be the host compiler of the real nvcc, for a source that needs no header. It obeys such a source each time
 * that nvcc has it preprocessed, and the object is a COFF file that holds nothing but the real GPU code.
 *
 * An event is a file SOURCE.EVENT.TIME.PID in STAND_IN_DIR that holds the command line. `start`, `done` and
 * `starved` are recorded unasked. VSLANG=1036 makes the messages French, as it does for cl.
 * STAND_IN_COMMIT_LIMIT is how many MiB all stand-ins together can take, since Wine has no commit limit.
 */
#define _CRT_SECURE_NO_WARNINGS
#include <windows.h>

#include <fcntl.h>
#include <io.h>
#include <shellapi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <wchar.h>

enum { MOST_WORDS = 4096, LONGEST = 32768, OEM_LATIN_1 = 850, PATIENCE_MS = 120000 };

typedef struct {
    wchar_t *at[MOST_WORDS];
    int count;
} Words;

static Words words, sources, include_dirs, headers;
static wchar_t self[LONGEST];
static unsigned long long digest = 14695981039346656037ULL;
static int is_french, preprocesses_for_nvcc;
static unsigned long long gpu_code[MOST_WORDS];
static int gpu_words;

static void push(Words *list, wchar_t *word) {
    if (list->count == MOST_WORDS) abort();
    list->at[list->count++] = word;
}

static wchar_t *join(const wchar_t *a, const wchar_t *b, const wchar_t *c) {
    wchar_t *all = calloc(wcslen(a) + wcslen(b) + wcslen(c) + 1, sizeof *all);
    return wcscat(wcscat(wcscpy(all, a), b), c);
}

static char *encode(const wchar_t *text, UINT page) {
    int size = WideCharToMultiByte(page, 0, text, -1, NULL, 0, NULL, NULL);
    char *bytes = malloc(size);
    WideCharToMultiByte(page, 0, text, -1, bytes, size, NULL, NULL);
    return bytes;
}

static wchar_t *decode(const char *bytes, UINT page) {
    int size = MultiByteToWideChar(page, 0, bytes, -1, NULL, 0);
    wchar_t *text = calloc(size, sizeof *text);
    MultiByteToWideChar(page, 0, bytes, -1, text, size);
    return text;
}

/* cl writes in the console's code page. This is always Western Europe's, so that tests know the bytes. */
static const char *shown(const wchar_t *text) { return encode(text, OEM_LATIN_1); }

static const wchar_t *file_name(const wchar_t *path) {
    const wchar_t *name = path;
    for (; *path; path++)
        if (wcschr(L"\\/:", *path)) name = path + 1;
    return name;
}

static wchar_t *folder_of(const wchar_t *path) {
    wchar_t *folder = _wcsdup(path);
    folder[file_name(path) - path] = 0;
    return folder;
}

static wchar_t *with_suffix(const wchar_t *path, const wchar_t *suffix) {
    wchar_t *stem = _wcsdup(path), *dot = wcsrchr(file_name(stem), L'.');
    if (dot) *dot = 0;
    return join(stem, suffix, L"");
}

static wchar_t *absolute(const wchar_t *path) {
    static wchar_t full[LONGEST];
    GetFullPathNameW(path, LONGEST, full, NULL);
    return _wcsdup(full);
}

/* The spelling that is not held to 260 characters. */
static wchar_t *unlimited(const wchar_t *path) {
    wchar_t *full = absolute(path);
    return full[0] == L'\\' ? full : join(L"\\\\?\\", full, L"");
}

/* The content ends with a zero, also as UTF-16. NULL if there is no such file. */
static char *read_file(const wchar_t *path, size_t *size) {
    FILE *file = _wfopen(unlimited(path), L"rb");
    if (!file) return NULL;
    fseek(file, 0, SEEK_END);
    *size = ftell(file);
    rewind(file);
    char *content = calloc(*size + 4, 1);
    *size = fread(content, 1, *size, file);
    fclose(file);
    return content;
}

static FILE *create(const wchar_t *path) {
    FILE *file = _wfopen(unlimited(path), L"wb");
    if (file) return file;
    printf("fatal error C1083: Cannot open compiler generated file: '%s': Invalid argument\r\n", shown(path));
    exit(1);
}

static void absorb(const void *bytes, size_t size) {
    for (size_t i = 0; i < size; i++) digest = (digest ^ ((const unsigned char *)bytes)[i]) * 1099511628211ULL;
}

/* Events */

static void record(const wchar_t *subject, const wchar_t *event) {
    const wchar_t *dir = _wgetenv(L"STAND_IN_DIR");
    if (!dir) return;
    LARGE_INTEGER now;
    wchar_t stamp[64];
    QueryPerformanceCounter(&now);
    _snwprintf(stamp, 64, L".%I64d.%lu", now.QuadPart, GetCurrentProcessId());
    /* It gets its name once it is whole. */
    wchar_t *draft = join(dir, L"\\draft", stamp);
    FILE *file = create(draft);
    fputs(encode(GetCommandLineW(), CP_UTF8), file);
    fclose(file);
    MoveFileW(unlimited(draft), unlimited(join(join(dir, L"\\", file_name(subject)), join(L".", event, L""), stamp)));
}

static int times_recorded(const wchar_t *name) {
    const wchar_t *dir = _wgetenv(L"STAND_IN_DIR");
    WIN32_FIND_DATAW found;
    wchar_t *prefix = join(dir ? dir : L".", L"\\", name), *pattern = join(prefix, L".*", L"");
    HANDLE search = FindFirstFileW(pattern, &found);
    free(prefix);
    free(pattern);
    if (search == INVALID_HANDLE_VALUE) return 0;
    int count = 1;
    while (FindNextFileW(search, &found)) count++;
    FindClose(search);
    return count;
}

/* It gives up in the end, so that a failed test leaves nothing behind. */
static void await(const wchar_t *name) {
    for (int waited = 0; !times_recorded(name); waited += 25) {
        if (waited > PATIENCE_MS) {
            printf("stand-in: %s never happened\r\n", shown(name));
            exit(99);
        }
        Sleep(25);
    }
}

/* Arguments */

static void add_line(const wchar_t *line);

static void add_word(wchar_t *word) {
    if (word[0] != L'@') {
        push(&words, word);
        return;
    }
    size_t size;
    char *content = read_file(word + 1, &size);
    if (!content) {
        fprintf(stderr, "cl : Command line error D8022 : cannot open '%s'\r\n", shown(word + 1));
        exit(2);
    }
    wchar_t *text = !strncmp(content, "\xff\xfe", 2)       ? (wchar_t *)(content + 2)
                    : !strncmp(content, "\xef\xbb\xbf", 3) ? decode(content + 3, CP_UTF8)
                                                           : decode(content, CP_ACP);
    for (wchar_t *at = text; *at; at++)
        if (*at == L'\r' || *at == L'\n') *at = L' ';
    add_line(text);
}

static void add_line(const wchar_t *line) {
    int count = 0;
    wchar_t **split = line ? CommandLineToArgvW(join(L"program ", line, L""), &count) : NULL;
    for (int i = 1; i < count; i++) add_word(split[i]);
}

static int is_flag(const wchar_t *word) { return word[0] == L'/' || word[0] == L'-'; }

/* What follows the last flag that begins with `name`, or NULL. */
static wchar_t *flag(const wchar_t *name, int (*compare)(const wchar_t *, const wchar_t *, size_t)) {
    wchar_t *rest = NULL;
    for (int i = 0; i < words.count; i++)
        if (is_flag(words.at[i]) && !compare(words.at[i] + 1, name, wcslen(name)))
            rest = words.at[i] + 1 + wcslen(name);
    return rest;
}

static int has(const wchar_t *name) {
    for (int i = 0; i < words.count; i++)
        if (is_flag(words.at[i]) && !wcscmp(words.at[i] + 1, name)) return 1;
    return 0;
}

static HANDLE start(const wchar_t *program, const wchar_t *line, BOOL shares_streams) {
    STARTUPINFOW startup = {.cb = sizeof startup, .dwFlags = STARTF_USESTDHANDLES};
    PROCESS_INFORMATION process;
    if (shares_streams) {
        startup.hStdOutput = GetStdHandle(STD_OUTPUT_HANDLE);
        startup.hStdError = GetStdHandle(STD_ERROR_HANDLE);
    }
    DWORD flags = shares_streams ? 0 : DETACHED_PROCESS;
    if (!CreateProcessW(program, _wcsdup(line), NULL, NULL, shares_streams, flags, NULL, NULL, &startup, &process)) {
        fprintf(stderr, "cl : Command line error D8027 : cannot execute '%s'\r\n", shown(line));
        exit(2);
    }
    return process.hProcess;
}

/* cl */

static char *commit(const wchar_t *source, size_t size) {
    char *memory = VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
    if (memory) return memory;
    fprintf(preprocesses_for_nvcc ? stderr : stdout,
            is_french ? "%s(1)\xff: erreur irr\x82"
                        "cup\x82rable C1060: espace du tas insuffisant pour le compilateur\r\n"
                      : "%s(1): fatal error C1060: compiler is out of heap space\r\n",
            shown(source));
    record(source, L"starved");
    exit(2);
}

/* What all stand-ins have taken, and this one's part, in MiB. */
static volatile LONG *all_charged;
static LONG own_charge;

static void release_charge(void) { InterlockedExchangeAdd(all_charged, -own_charge); }

/* Counts one more MiB, and returns whether it is within the limit. */
static int charge(void) {
    const char *limit = getenv("STAND_IN_COMMIT_LIMIT");
    if (!limit) return 1;
    if (!all_charged) {
        HANDLE shared = CreateFileMappingW(INVALID_HANDLE_VALUE, NULL, PAGE_READWRITE, 0, sizeof(LONG), L"stand-in-charge");
        all_charged = MapViewOfFile(shared, FILE_MAP_WRITE, 0, 0, 0);
        atexit(release_charge);
    }
    own_charge++;
    return InterlockedIncrement(all_charged) <= atoi(limit);
}

static void take(const wchar_t *source, int mib, int ms) {
    for (int taken = 0; taken < mib; taken++) {
        memset(commit(source, charge() ? 1 << 20 : (size_t)1 << 60), 1, 1 << 20);
        Sleep(ms * (taken + 1) / mib - ms * taken / mib);
    }
}

static void obey(const wchar_t *source, const char *order) {
    int first, second;
    char word[256];
    if (sscanf(order, "take %d %d", &first, &second) == 2) {
        take(source, first, second);
    } else if (sscanf(order, "hold %d", &first) == 1) {
        Sleep(first);
    } else if (sscanf(order, "mark %255s", word) == 1) {
        record(source, decode(word, CP_UTF8));
    } else if (sscanf(order, "await %255s", word) == 1) {
        await(decode(word, CP_UTF8));
    } else if (sscanf(order, "exhaust %d", &first) == 1) {
        if (times_recorded(join(file_name(source), L".start", L"")) <= first) commit(source, (size_t)1 << 60);
    } else if (!strcmp(order, "starve")) {
        if (!times_recorded(join(file_name(source), L".starved", L""))) commit(source, (size_t)1 << 60);
    } else if (!strncmp(order, "run ", 4)) {
        DWORD status;
        HANDLE step = start(NULL, decode(order + 4, CP_UTF8), TRUE);
        WaitForSingleObject(step, INFINITE);
        GetExitCodeProcess(step, &status);
        if (status) exit(status);
    } else if (!strcmp(order, "serve")) {
        start(join(folder_of(self), L"mspdbsrv.exe", L""), L"mspdbsrv.exe -start -spawn", FALSE);
        await(L"mspdbsrv.start");
    } else {
        const char *error = strcmp(order, "fail") ? "C1021: invalid stand-in order" : "C1189: #error:  as asked";
        printf("%s(1): fatal error %s\r\n", shown(source), error);
        exit(2);
    }
}

static wchar_t *find_header(const wchar_t *includer, const wchar_t *name) {
    for (int i = -1; i < include_dirs.count; i++) {
        wchar_t *path = i < 0 ? join(folder_of(includer), name, L"") : join(include_dirs.at[i], L"\\", name);
        if (GetFileAttributesW(unlimited(path)) != INVALID_FILE_ATTRIBUTES) return absolute(path);
    }
    return NULL;
}

static void print_quoted(FILE *file, const wchar_t *path) {
    fputc('"', file);
    for (const char *at = encode(absolute(path), CP_UTF8); *at; at++) {
        if (*at == '\\') fputc('\\', file);
        fputc(*at, file);
    }
    fputc('"', file);
}

/* fatbinary writes the GPU code as an array in C, whose lines are lists of 64-bit numbers. */
static void read_gpu_code(char *line) {
    if (strstr(line, "fatbinData[]= {")) line = strchr(line, '{') + 1;
    for (; !strncmp(line, "0x", 2) && gpu_words < MOST_WORDS; line += strspn(line, "ul, "))
        gpu_code[gpu_words++] = _strtoui64(line, &line, 16);
}

/* Reads a source and its headers. It prints them to `expanded` if there is one, and otherwise obeys them. */
static void scan(const wchar_t *path, int depth, FILE *expanded) {
    size_t size;
    char *content = read_file(path, &size), name[1024];
    if (!content) {
        printf("c1: fatal error C1083: Cannot open source file: '%s': No such file or directory\r\n", shown(path));
        exit(2);
    }
    absorb(content, size);
    /* nvcc learns about its host compiler from a file of conditions. These are the lines that cl would keep. */
    if (expanded && strstr(content, "__NV_MSC_VER _MSC_VER")) {
        fputs("__NV_CPLUSPLUS 199711L\r\n__NV_X86_64__\r\n__NV_MSC_VER 1944\r\n__NV_MSVC_LANG 201703L\r\n"
              "__NV_MSC_FULL_VER 194435207\r\n",
              expanded);
        return;
    }
    if (expanded && !has(L"EP")) {
        fputs("#line 1 ", expanded);
        print_quoted(expanded, path);
        fputs("\r\n", expanded);
    }
    for (char *line = content, *next; *line; line = next) {
        char *end = line + strcspn(line, "\r\n");
        next = end + strspn(end, "\r\n");
        *end = 0;
        /* No condition is evaluated, so a header that is not found may be one that cl would never look for. */
        wchar_t *header = sscanf(line, "#include \"%1023[^\"]", name) == 1 ? find_header(path, decode(name, CP_UTF8)) : NULL;
        if (header) {
            const char *note = is_french ? "Remarque\xff: inclusion du fichier\xff: " : "Note: including file:";
            if (has(L"showIncludes"))
                fprintf(expanded ? stderr : stdout, "%s %*s%s\r\n", note, depth, "", shown(header));
            push(&headers, header);
            scan(header, depth + 1, expanded);
        } else if (!strncmp(line, "//! ", 4) && (!expanded || preprocesses_for_nvcc)) {
            obey(path, line + 4);
        } else if (expanded) {
            fprintf(expanded, "%s\r\n", line);
        } else {
            read_gpu_code(line);
        }
    }
}

static void list_dependencies(const wchar_t *source, const wchar_t *list) {
    FILE *file = create(list);
    fputs("{\"Version\": \"1.2\", \"Data\": {\"Source\": ", file);
    print_quoted(file, _wcslwr(absolute(source)));
    fputs(", \"ProvidedModule\": \"\", \"Includes\": [", file);
    for (int i = 0; i < headers.count; i++) {
        fputs(i ? ", " : "", file);
        print_quoted(file, _wcslwr(headers.at[i]));
    }
    fputs("], \"ImportedModules\": [], \"ImportedHeaderUnits\": []}}\r\n", file);
    fclose(file);
}

static void write_gpu_object(const wchar_t *path) {
    IMAGE_FILE_HEADER header = {.Machine = IMAGE_FILE_MACHINE_AMD64, .NumberOfSections = 1};
    IMAGE_SECTION_HEADER section = {.Name = ".nv_fatb",
                                    .SizeOfRawData = gpu_words * sizeof *gpu_code,
                                    .PointerToRawData = sizeof header + sizeof section,
                                    .Characteristics = IMAGE_SCN_CNT_INITIALIZED_DATA | IMAGE_SCN_MEM_READ};
    FILE *file = create(path);
    fwrite(&header, sizeof header, 1, file);
    fwrite(&section, sizeof section, 1, file);
    fwrite(gpu_code, sizeof *gpu_code, gpu_words, file);
    fclose(file);
}

/* CMake learns who made a file from the INFO strings. */
static void write_object(const wchar_t *path) {
    FILE *file = create(path);
    fputs("stand-in object\nINFO:compiler[MSVC]\nINFO:compiler_version[00000019.00000044.00035207]\n"
          "INFO:platform[Windows]\nINFO:arch[x64]\nINFO:standard_default[90]\nINFO:extensions_default[OFF]\n"
          "INFO:sizeof_dptr[08]\nINFO:byte_order[LITTLE_ENDIAN]\n",
          file);
    fprintf(file, "%08lx%08lx\n", (unsigned long)(digest >> 32), (unsigned long)digest);
    fclose(file);
}

static void compile(const wchar_t *source, const wchar_t *dependencies) {
    const wchar_t *output = flag(L"Fo", wcsncmp);
    output = output ? output + (output[0] == L':') : L"";
    if (!*file_name(output)) output = join(output, with_suffix(file_name(source), L".obj"), L"");
    int only_expands = has(L"E") || has(L"EP") || has(L"P");
    fprintf(only_expands ? stderr : stdout, "%s\r\n", shown(file_name(source)));
    headers.count = 0;
    if (only_expands) {
        const wchar_t *named = flag(L"Fi", wcsncmp);
        preprocesses_for_nvcc = has(L"D__CUDACC__");
        if (preprocesses_for_nvcc) record(source, L"start");
        scan(source, 0, has(L"P") ? create(named ? named : with_suffix(file_name(source), L".i")) : stdout);
    } else {
        record(source, L"start");
        scan(source, 0, NULL);
        (gpu_words ? write_gpu_object : write_object)(output);
        record(source, L"done");
    }
    if (dependencies) list_dependencies(source, dependencies);
}

/* `/MP`: a process for each source, which has the same command line and is told which source is its own. */
static int compile_in_processes(int most) {
    HANDLE running[MAXIMUM_WAIT_OBJECTS];
    int count = 0, failed = 0;
    for (int next = 0; next < sources.count || count;) {
        if (next < sources.count && count < most && count < MAXIMUM_WAIT_OBJECTS) {
            SetEnvironmentVariableW(L"STAND_IN_SOURCE", sources.at[next++]);
            running[count++] = start(self, GetCommandLineW(), TRUE);
            continue;
        }
        DWORD ended = WaitForMultipleObjects(count, running, FALSE, INFINITE) - WAIT_OBJECT_0, status;
        GetExitCodeProcess(running[ended], &status);
        failed |= status != 0;
        running[ended] = running[--count];
    }
    return failed ? 2 : 0;
}

static int cl(void) {
    const wchar_t *dependencies = NULL, *own_source = _wgetenv(L"STAND_IN_SOURCE"), *processes = flag(L"MP", wcsncmp);
    if (!has(L"nologo") && !own_source)
        fputs("Microsoft (R) C/C++ Optimizing Compiler Version 19.44.35207 for x64\r\n"
              "Copyright (C) Microsoft Corporation.  All rights reserved.\r\n\r\n",
              stderr);
    if (!words.count || has(L"?")) return printf("usage: cl [ option... ] filename... [ /link linkoption... ]\r\n") < 0;
    for (int i = 0; i < words.count && wcscmp(words.at[i] + 1, L"link"); i++) {
        wchar_t *word = words.at[i], *name = word + 1, *following = i + 1 < words.count ? words.at[i + 1] : L"";
        if (!is_flag(word)) {
            push(&sources, word);
        } else if (!wcsncmp(name, L"Tc", 2) || !wcsncmp(name, L"Tp", 2)) {
            push(&sources, name[2] ? name + 2 : (i++, following));
        } else if (name[0] == L'I') {
            push(&include_dirs, name[1] ? name + 1 : (i++, following));
        } else if (name[0] == L'D') {
            const wchar_t *definition = name[1] ? name + 1 : (i++, following);
            absorb(definition, wcslen(definition) * sizeof *definition);
        } else if (!wcscmp(name, L"FI") || !wcscmp(name, L"ifcOutput")) {
            i++;
        } else if (!wcscmp(name, L"sourceDependencies")) {
            dependencies = (i++, following);
        }
    }
    if (!sources.count) {
        fputs("cl : Command line error D8003 : missing source filename\r\n", stderr);
        return 2;
    }
    if (processes && sources.count > 1 && !own_source && !has(L"showIncludes")) {
        SYSTEM_INFO system;
        GetSystemInfo(&system);
        return compile_in_processes(*processes ? _wtoi(processes) : (int)system.dwNumberOfProcessors);
    }
    unsigned long long of_flags = digest;
    for (int i = 0; i < sources.count; i++) {
        digest = of_flags;
        if (!own_source || !wcscmp(own_source, sources.at[i])) compile(sources.at[i], dependencies);
    }
    if (!has(L"c") && !has(L"E") && !has(L"EP") && !has(L"P")) {
        const wchar_t *program = flag(L"Fe", wcsncmp);
        write_object(program ? program : with_suffix(file_name(sources.at[0]), L".exe"));
    }
    return 0;
}

/* link and lib: the output is the inputs, one after another. Windows' own libraries are not there to read. */
static int link_or_lib(void) {
    const wchar_t *output = flag(L"OUT:", _wcsnicmp), *imports = flag(L"IMPLIB:", _wcsnicmp);
    if (!flag(L"NOLOGO", _wcsnicmp))
        printf("Microsoft (R) Incremental Linker Version 14.44.35207.1\r\n"
               "Copyright (C) Microsoft Corporation.  All rights reserved.\r\n\r\n");
    if (!output) return 1100;
    record(output, L"start");
    FILE *file = create(output);
    for (int i = 0; i < words.count; i++) {
        size_t size;
        char *content = is_flag(words.at[i]) ? NULL : read_file(words.at[i], &size);
        if (content) {
            fwrite(content, 1, size, file);
        } else if (!is_flag(words.at[i]) && wcsstr(words.at[i], L".obj")) {
            printf("LINK : fatal error LNK1181: cannot open input file '%s'\r\n", shown(words.at[i]));
            return 1181;
        }
    }
    fclose(file);
    if (imports && flag(L"DLL", _wcsnicmp)) fclose(create(imports));
    record(output, L"done");
    return 0;
}

/* One for each STAND_IN_DIR. It shows that it is not suspended by answering `test.ping`. */
static int serve(const wchar_t *name) {
    const wchar_t *dir = _wgetenv(L"STAND_IN_DIR");
    if (!dir) return 0;
    wchar_t *lock = join(dir, L"\\server-lock", L"");
    if (CreateFileW(lock, GENERIC_WRITE, 0, NULL, OPEN_ALWAYS, 0, NULL) == INVALID_HANDLE_VALUE) return 0;
    take(name, 100, 0);
    record(name, L"start");
    await(L"test.ping");
    record(name, L"answered");
    return 0;
}

/* Other programs */

static DWORD status_of(HANDLE process) {
    DWORD status = 0;
    WaitForSingleObject(process, INFINITE);
    GetExitCodeProcess(process, &status);
    return status;
}

/* Chocolatey's starter: the program STAND_IN_TARGET is its child, has the same arguments, and outlives a kill. */
static int starter(void) { return status_of(start(_wgetenv(L"STAND_IN_TARGET"), GetCommandLineW(), TRUE)); }

/* As msys2-runtime's spawn.cc does, this takes the child out of every job that allows it. */
static PROCESS_INFORMATION break_away(const wchar_t *program, const wchar_t *line) {
    STARTUPINFOW startup = {.cb = sizeof startup};
    PROCESS_INFORMATION child;
    if (!CreateProcessW(program, _wcsdup(line), NULL, NULL, TRUE, CREATE_BREAKAWAY_FROM_JOB, NULL, NULL, &startup, &child) &&
        !CreateProcessW(program, _wcsdup(line), NULL, NULL, TRUE, 0, NULL, NULL, &startup, &child))
        exit(127);
    return child;
}

/* MSYS2's `bash -c COMMAND`, where a second script runs COMMAND. The shell forks, and the fork "execs" the second
 * shell by starting it and exiting. So the second shell has a dead parent. */
static int bash(void) {
    const wchar_t *stage = _wgetenv(L"STAND_IN_STAGE");
    SetEnvironmentVariableW(L"STAND_IN_STAGE", !stage ? L"fork" : !wcscmp(stage, L"fork") ? L"script" : NULL);
    if (stage && !wcscmp(stage, L"script")) return status_of(break_away(NULL, words.at[1]).hProcess);
    PROCESS_INFORMATION child = break_away(self, GetCommandLineW());
    if (stage) return child.dwProcessId;
    DWORD script = status_of(child.hProcess);
    CloseHandle(child.hProcess);
    CloseHandle(child.hThread);
    return status_of(OpenProcess(SYNCHRONIZE | PROCESS_QUERY_INFORMATION, FALSE, script));
}

/* As in sccache's commands.rs, a client that finds no server starts one, and leaves it in the client's own job. */
static int sccache(void) {
    if (_wgetenv(L"SCCACHE_START_SERVER")) return serve(L"sccache");
    if (!times_recorded(L"sccache.start")) {
        SetEnvironmentVariableW(L"SCCACHE_START_SERVER", L"1");
        start(self, self, FALSE);
        SetEnvironmentVariableW(L"SCCACHE_START_SERVER", NULL);
        await(L"sccache.start");
    }
    wchar_t *line = L"";
    for (int i = 0; i < words.count; i++) line = join(line, i ? L" " : L"", words.at[i]);
    return has(L"-start-server") ? 0 : status_of(start(NULL, line, TRUE));
}

/* MSYS2's make is GNU make's posixos.c, which knows a jobserver only as descriptors or as a FIFO. */
static int make(void) {
    const wchar_t *flags = _wgetenv(L"MAKEFLAGS"), *jobs = flag(L"j", wcsncmp);
    const wchar_t *auth = flags ? wcsstr(flags, L"--jobserver-auth=") : NULL;
    if (auth && !wcschr(auth, L',') && !wcsstr(auth, L"fifo:")) {
        fputs("make: *** invalid --jobserver-auth string.  Stop.\n", stderr);
        return 2;
    }
    return printf("make runs with -j%s\n", shown(jobs ? jobs : L"1")) < 0;
}

int wmain(int count, wchar_t **given) {
    GetModuleFileNameW(NULL, self, LONGEST);
    const wchar_t *name = with_suffix(file_name(self), L""), *language = _wgetenv(L"VSLANG");
    int is_cl = !_wcsicmp(name, L"cl");
    is_french = language && !wcscmp(language, L"1036");
    _setmode(_fileno(stdout), _O_BINARY);
    _setmode(_fileno(stderr), _O_BINARY);
    add_line(_wgetenv(is_cl ? L"CL" : L"LINK"));
    for (int i = 1; i < count; i++) add_word(given[i]);
    add_line(_wgetenv(is_cl ? L"_CL_" : L"_LINK_"));
    if (is_cl) return cl();
    if (!_wcsicmp(name, L"mspdbsrv")) return serve(L"mspdbsrv");
    if (!_wcsicmp(name, L"ninja")) return starter();
    if (!_wcsicmp(name, L"bash")) return bash();
    if (!_wcsicmp(name, L"sccache")) return sccache();
    if (!_wcsicmp(name, L"make")) return make();
    if (!_wcsicmp(name, L"vswhere")) return printf("%s..\\2022\r\n", shown(folder_of(self))) < 0;
    /* CMake only needs rc to exist. */
    return _wcsicmp(name, L"rc") ? link_or_lib() : 0;
}
