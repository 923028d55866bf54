package sandbox

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
)

const (
	maxTables       = 8
	maxTableEntries = 1 << 18

	importSection = 2
	tableSection  = 4
	headerSize    = 8
	funcRef       = 0x70
	externRef     = 0x6f
)

var errDamaged = errors.New("is a WebAssembly module that is cut short or damaged")

// CheckHeader refuses, with the cure, a file that is plainly no WASI preview 1 module.
func CheckHeader(wasm []byte) error {
	switch {
	case len(wasm) > MaxModule:
		return fmt.Errorf("is larger than the limit of %d MiB; strip its debug information", MaxModule/mib)
	case len(wasm) < headerSize || string(wasm[:4]) != "\x00asm":
		return fmt.Errorf("is not WebAssembly (it begins %q); build it for WASI preview 1, such as with GOOS=wasip1 GOARCH=wasm or --target wasm32-wasip1", wasm[:min(len(wasm), headerSize)])
	case wasm[6] != 0:
		return errors.New("is a WebAssembly component (WASI 0.2), and plugins are core modules; build it for wasm32-wasip1, not wasip2")
	}
	return nil
}

func foreignImport(module, name string) error {
	return fmt.Errorf("imports %q from %q, and plugins may import only WASI preview 1 functions; build it for wasip1, not for a browser or another host", name, module)
}

// boundTables returns the module with a maximum on each table, which wazero would let grow to 32 GiB.
// It also refuses imports other than functions, of which wazero lists only some.
func boundTables(wasm []byte) ([]byte, error) {
	if err := CheckHeader(wasm); err != nil {
		return nil, err
	}
	r := &reader{rest: wasm[headerSize:]}
	for len(r.rest) > 0 {
		start := len(wasm) - len(r.rest)
		id, body := r.next(), &reader{rest: r.vector()}
		switch {
		case r.short:
			return nil, errDamaged
		case id == importSection:
			if err := checkImports(body); err != nil {
				return nil, err
			}
		case id == tableSection: // Imports come earlier, and wazero refuses a second table section.
			tables, err := rewriteTables(body)
			size := binary.AppendUvarint([]byte{id}, uint64(len(tables)))
			return slices.Concat(wasm[:start], size, tables, r.rest), err
		}
	}
	return wasm, nil
}

func checkImports(r *reader) error {
	for n := r.number(); n > 0; n-- {
		module, name, kind := r.vector(), r.vector(), r.next()
		if r.short {
			return errDamaged
		}
		if kind != 0 {
			return foreignImport(string(module), string(name))
		}
		r.number()
	}
	return nil
}

func rewriteTables(r *reader) ([]byte, error) {
	count := r.number()
	if count > maxTables {
		return nil, fmt.Errorf("has %d tables, and the limit is %d", count, maxTables)
	}
	out := binary.AppendUvarint(nil, count)
	for range count {
		kind, flags, least, most := r.next(), r.next(), r.number(), uint64(maxTableEntries)
		if flags == 1 {
			most = min(most, r.number())
		}
		switch {
		case r.short:
			return nil, errDamaged
		case flags > 1 || kind != funcRef && kind != externRef:
			return nil, errors.New("has a kind of table that WebAssembly 2.0 lacks")
		case least > maxTableEntries:
			return nil, fmt.Errorf("has a table of %d entries, and the limit is %d", least, maxTableEntries)
		}
		out = binary.AppendUvarint(binary.AppendUvarint(append(out, kind, 1), least), most)
	}
	return out, nil
}

// reader reads the WebAssembly binary format. Past the end it gives zeros and sets short.
type reader struct {
	rest  []byte
	short bool
}

func (r *reader) take(n uint64) []byte {
	if n > uint64(len(r.rest)) {
		r.rest, r.short = nil, true
		return []byte{0}
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) next() byte { return r.take(1)[0] }

func (r *reader) vector() []byte { return r.take(r.number()) }

func (r *reader) number() uint64 {
	value, n := binary.Uvarint(r.rest)
	if n <= 0 {
		r.rest, r.short = nil, true
		return 0
	}
	r.rest = r.rest[n:]
	return value
}
