/* The three ways in which a process's calls come to libacoll's names. api.h declares these. */
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "interpose/names.h"

/* `acoll run` has an executable preload libacoll, and hands it the rules. */
__attribute__((constructor)) static void notice_preloading(void) { pass_serves_all = getenv("_ACOLL_RULES"); }

bool redirect_later_loads(void) {
    Dl_info own;
    return pass_serves_all =
               dladdr(&pass_serves_all, &own) && dlopen(own.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_GLOBAL);
}

struct object {
    uintptr_t base, read_only, read_only_end;
    const ElfW(Sym) * symbols;
    const char *strings;
};

/* A profiler that comes first keeps its calls, and we get those that it makes. */
static const struct name *wanted(const char *text) {
    const struct name *name = names_find(text);
    void *first = name && *text == 'M' ? dlsym(RTLD_DEFAULT, text) : NULL;
    return first && first != (void *)name->ours && first != mpi_symbol(text) ? NULL : name;
}

/* Rewrites entries of the global offset table. One that is empty stands for a weak name that the library lacks. */
static bool rewrite(const struct object *object, const ElfW(Rela) * relocations, size_t bytes) {
    uintptr_t page_bytes = (uintptr_t)getpagesize();
    for (const ElfW(Rela) *each = relocations; each < relocations + bytes / sizeof *each; each++) {
        const ElfW(Sym) *symbol = &object->symbols[ELF64_R_SYM(each->r_info)];
        const struct name *name =
            symbol->st_name && !symbol->st_shndx ? wanted(object->strings + symbol->st_name) : NULL;
        mpi_function **entry = (mpi_function **)(object->base + each->r_offset);
        if (!name || !*entry || *entry == name->ours)
            continue;
        uintptr_t page = (uintptr_t)entry & -page_bytes;
        bool guarded = page >= (object->read_only & -page_bytes) && page < (object->read_only_end & -page_bytes);
        if (guarded && mprotect((void *)page, page_bytes, PROT_READ | PROT_WRITE))
            return false;
        *entry = name->ours;
        if (guarded)
            mprotect((void *)page, page_bytes, PROT_READ);
    }
    return true;
}

/* glibc has added the base to the addresses of the dynamic section, and musl hasn't. */
static bool redirect_object(const struct dl_phdr_info *info) {
    struct object object = {.base = info->dlpi_addr};
    uintptr_t values[DT_JMPREL + 1] = {0};
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum; part++) {
        if (part->p_type == PT_GNU_RELRO)
            object.read_only_end = (object.read_only = object.base + part->p_vaddr) + part->p_memsz;
        for (const ElfW(Dyn) *entry = (void *)(object.base + part->p_vaddr); part->p_type == PT_DYNAMIC && entry->d_tag;
             entry++)
            if (entry->d_tag >= 0 && entry->d_tag <= DT_JMPREL)
                values[entry->d_tag] = entry->d_un.d_val;
    }
    uintptr_t shift = values[DT_SYMTAB] < object.base ? object.base : 0;
    object.symbols = (void *)(values[DT_SYMTAB] + shift);
    object.strings = (void *)(values[DT_STRTAB] + shift);
    return rewrite(&object, (void *)(values[DT_RELA] + shift), values[DT_RELASZ]) &&
           rewrite(&object, (void *)(values[DT_JMPREL] + shift), values[DT_PLTRELSZ]);
}

struct objects {
    struct dl_phdr_info *list;
    size_t count;
};

/* dlsym may not be called from here. */
static int list_object(struct dl_phdr_info *info, size_t size, void *argument) {
    struct objects *objects = argument;
    struct dl_phdr_info *list = realloc(objects->list, (objects->count + 1) * sizeof *list);
    if (list)
        memcpy(&(objects->list = list)[objects->count++], info, size < sizeof *info ? size : sizeof *info);
    return !list;
}

bool redirect_loaded(void) {
    struct objects objects = {NULL, 0};
    bool done = !dl_iterate_phdr(list_object, &objects);
    for (size_t k = 0; done && k < objects.count; k++)
        done = redirect_object(&objects.list[k]);
    free(objects.list);
    return done;
}
