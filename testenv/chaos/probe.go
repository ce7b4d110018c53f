package main

import (
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/prometheus/procfs"
)

// A probe measures the processes that run one binary. The gateway does not publish its goroutine
// count, so the probe reads it from process memory.
type probe struct {
	allgsAddress int64 // the address of the runtime's slice of goroutines
	statusOffset int64 // the offset of the status field in each goroutine
}

func newProbe(path string) (p probe, err error) {
	file, err := elf.Open(path)
	if err != nil {
		return p, err
	}
	defer file.Close()
	symbols, symbolsErr := file.Symbols()
	types, typesErr := file.DWARF()
	i := slices.IndexFunc(symbols, func(s elf.Symbol) bool { return s.Name == "runtime.allgs" })
	if i < 0 || typesErr != nil || file.Type != elf.ET_EXEC {
		return p, errors.Join(fmt.Errorf("%s must be built by a plain go build, or its goroutines cannot be counted", path), symbolsErr, typesErr)
	}
	p.allgsAddress = int64(symbols[i].Value)
	p.statusOffset, err = findFieldOffset(types, "runtime.g", "atomicstatus")
	return p, err
}

func findFieldOffset(types *dwarf.Data, structName, field string) (int64, error) {
	for entries, isInStruct := types.Reader(), false; ; {
		entry, err := entries.Next()
		switch {
		case entry == nil:
			return 0, errors.Join(fmt.Errorf("the binary has no %s.%s", structName, field), err)
		case entry.Tag == dwarf.TagStructType:
			isInStruct = entry.Val(dwarf.AttrName) == structName
		case isInStruct && entry.Val(dwarf.AttrName) == field:
			return entry.Val(dwarf.AttrDataMemberLoc).(int64), nil
		}
	}
}

func (p probe) measure(pid int) (usage resourceUsage, err error) {
	process, err := procfs.NewProc(pid)
	if err != nil {
		return usage, err
	}
	status, statusErr := process.NewStatus()
	usage[resourceMemory] = int(status.RssAnon >> 10) // excludes the binary's pages, which are loaded on demand
	var filesErr error
	usage[resourceDescriptors], filesErr = process.FileDescriptorsLen()
	usage[resourceGoroutines], err = p.countGoroutines(pid)
	return usage, errors.Join(statusErr, filesErr, err)
}

func (p probe) countGoroutines(pid int) (n int, err error) {
	mem, err := os.Open(fmt.Sprintf("/proc/%d/mem", pid))
	if err != nil {
		return 0, err
	}
	defer mem.Close()
	readWord := func(address int64) int64 {
		var b [8]byte
		if err == nil {
			_, err = mem.ReadAt(b[:], address)
		}
		return int64(binary.LittleEndian.Uint64(b[:]))
	}
	// The length is read first, because the runtime may replace the array with a longer one.
	const statusDead = 6 // the runtime's _Gdead
	length := readWord(p.allgsAddress + 8)
	for i, array := int64(0), readWord(p.allgsAddress); i < length && err == nil; i++ {
		if uint32(readWord(readWord(array+8*i)+p.statusOffset)) != statusDead {
			n++
		}
	}
	return n, err
}
