// Succeeds if the library in argv[1] does what bindgen needs of it. The other arguments are clang's.
// It declares what it calls, since libclang's own headers may be missing.
#include <dlfcn.h>
#include <string.h>

struct source {
    const char *name, *text;
    unsigned long length;
};

int main(int argc, char **argv) {
    void *library = argc > 1 ? dlopen(argv[1], RTLD_LAZY) : NULL;
    // This function is new in version 9, bindgen's oldest.
    if (!library || !dlsym(library, "clang_Cursor_isAnonymousRecordDecl")) return 1;

    void *(*create_index)(int, int) = dlsym(library, "clang_createIndex");
    void *(*parse)(void *, const char *, char **, int, struct source *, unsigned, unsigned) =
        dlsym(library, "clang_parseTranslationUnit");
    unsigned (*count_diagnostics)(void *) = dlsym(library, "clang_getNumDiagnostics");

    // This header is the compiler's own, and Debian packages it apart from the library.
    const char *text = "#include <stddef.h>\n";
    struct source source = {"probe.c", text, strlen(text)};
    void *unit = parse(create_index(0, 0), source.name, argv + 2, argc - 2, &source, 1, 0);
    return !unit || count_diagnostics(unit) > 0;
}
