"""A library to preload where gVisor's statx refuses AT_NO_AUTOMOUNT, which `ls -l` and `stat` pass.

It holds one function, which drops that flag. It is written out here so that no compiler is needed.
"""

import struct

# statx(directory, path, flags, mask, buffer), as a jump to syscall(332, ...) with the flag cleared.
_X86_64 = bytes.fromhex(
    "4d89c1"  # mov r9, r8
    "4189c8"  # mov r8d, ecx
    "89d1"  # mov ecx, edx
    "80e5f7"  # and ch, ~(AT_NO_AUTOMOUNT >> 8)
    "4889f2"  # mov rdx, rsi
    "4863f7"  # movsxd rsi, edi
    "bf4c010000"  # mov edi, 332
    "ff2502000000"  # jmp [rip + 2]
    "cccc"  # The address of `syscall` follows.
)
_NAMES = b"\0statx\0syscall\0"
_DYNAMIC, _SYMBOLS, _HASH, _RELOCATION, _STRINGS, _CODE = 256, 400, 472, 496, 520, 544

ET_DYN, EM_X86_64, R_X86_64_GLOB_DAT = 3, 62, 6
PT_LOAD, PT_DYNAMIC, PT_GNU_STACK = 1, 2, 0x6474E551
DT_HASH, DT_STRTAB, DT_SYMTAB, DT_RELA, DT_RELASZ, DT_RELAENT, DT_STRSZ, DT_SYMENT = 4, 5, 6, 7, 8, 9, 10, 11
GLOBAL_FUNCTION, WEAK_FUNCTION = 0x12, 0x22


def library() -> bytes:
    slot = _CODE + len(_X86_64)
    size = slot + 8
    tags = {DT_HASH: _HASH, DT_STRTAB: _STRINGS, DT_STRSZ: len(_NAMES), DT_SYMTAB: _SYMBOLS, DT_SYMENT: 24}
    tags |= {DT_RELA: _RELOCATION, DT_RELASZ: 24, DT_RELAENT: 24, 0: 0}
    segments = (
        (PT_LOAD, 7, 0, size, 4096),
        (PT_DYNAMIC, 6, _DYNAMIC, 16 * len(tags), 8),
        (PT_GNU_STACK, 6, 0, 0, 16),
    )
    header = struct.pack(
        "<16sHHIQQQI6H", b"\x7fELF\2\1\1", ET_DYN, EM_X86_64, 1, 0, 64, 0, 0, 64, 56, 3, 0, 0, 0
    )
    for kind, access, start, length, alignment in segments:
        header += struct.pack("<II6Q", kind, access, start, start, start, length, length, alignment)
    symbols = bytes(24) + struct.pack("<IBxHQQ", _NAMES.index(b"statx"), GLOBAL_FUNCTION, 1, _CODE, 0)
    symbols += struct.pack("<IBxHQQ", _NAMES.index(b"syscall"), WEAK_FUNCTION, 0, 0, 0)
    image = bytearray(size)
    for offset, part in {
        0: header,
        _DYNAMIC: b"".join(struct.pack("<QQ", *tag) for tag in tags.items()),
        _SYMBOLS: symbols,
        _HASH: struct.pack("<6I", 1, 3, 1, 0, 0, 0),  # One bucket, whose chain is `statx` alone.
        _RELOCATION: struct.pack("<QIIq", slot, R_X86_64_GLOB_DAT, 2, 0),
        _STRINGS: _NAMES,
        _CODE: _X86_64,
    }.items():
        image[offset : offset + len(part)] = part
    return bytes(image)
