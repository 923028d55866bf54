// Package manifest reads Kubernetes, Purlin and Karpenter objects from files, as tools and people write them.
package manifest

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"purlin.dev/purlin/engine/internal/adapter/operators"
	"purlin.dev/purlin/engine/internal/model/catalog"
)

const (
	maxErrors = 10
	maxNotes  = 10
)

// Input holds the objects of some files. Karpenter's resources have been converted to Purlin's, and operators'
// resources to workloads.
type Input struct {
	// Objects are in the order in which they were read. An object replaces an earlier one of the same kind and name.
	Objects []metav1.Object
	// Catalog is the catalog that a snapshot carries, or nil.
	Catalog *catalog.Catalog
	// Notes tell the user what was skipped or replaced.
	Notes []string

	origins map[metav1.Object]*document
}

// All returns the input's objects of one type.
func All[T metav1.Object](in *Input) []T {
	var all []T
	for _, object := range in.Objects {
		if typed, ok := object.(T); ok {
			all = append(all, typed)
		}
	}
	return all
}

// Place names the file and document that an object came from.
func (in *Input) Place(object metav1.Object) string {
	if d := in.origins[object]; d != nil {
		return d.at(nil)
	}
	return object.GetName()
}

// Operator returns the kind and the name of the operator's resource that a workload stands for, if it stands for one.
func (in *Input) Operator(workload metav1.Object) (kind, name string, ok bool) {
	d := in.origins[workload]
	return d.Kind, d.name(), operators.Reads(d.group(), d.Kind)
}

// entry is a document, with the objects, notes and error that came of decoding it.
type entry struct {
	*document
	role    role
	objects []metav1.Object
	notes   []string
	err     error
}

// Read reads files, folders and "-", which is stdin. An error lists the first few faults, each with its place.
func Read(paths []string, stdin io.Reader) (*Input, error) {
	entries, notes, err := readEntries(paths, stdin)
	if err != nil {
		return nil, err
	}
	return decodeEntries(entries, notes)
}

// Decode reads one object or List that is already JSON, as Read would. Messages begin with the given place.
func Decode(place string, object []byte) (*Input, error) {
	entries, err := entriesOf([]*document{{file: place, json: object}})
	if err != nil {
		return nil, err
	}
	requireAKind(entries)
	return decodeEntries(entries, nil)
}

func decodeEntries(entries []*entry, notes []string) (*Input, error) {
	// Checking Purlin's kinds has a fixed cost, so it runs while the other kinds are decoded.
	var own sync.WaitGroup
	ownEntries := withRoles(entries, rolePurlin, roleKarpenter)
	own.Go(func() { decodeOwn(ownEntries) })
	inParallel(withRoles(entries, roleKubernetes), func(_ int, e *entry) { e.err = e.decodeKubernetes() })
	own.Wait()
	decodeOperators(entries)

	in := &Input{Notes: notes, origins: map[metav1.Object]*document{}}
	for _, e := range withRoles(entries, roleCatalog) {
		in.Catalog, e.err = e.decodeCatalog()
	}
	if err := firstErrors(entries); err != nil {
		return nil, err
	}
	in.gather(entries)
	return in, nil
}

func withRoles(entries []*entry, roles ...role) []*entry {
	return slices.DeleteFunc(slices.Clone(entries), func(e *entry) bool { return !slices.Contains(roles, e.role) })
}

// readEntries splits files into their objects, without decoding them. The notes are about whole files.
func readEntries(paths []string, stdin io.Reader) (entries []*entry, notes []string, err error) {
	files, err := listFiles(paths)
	if err != nil {
		return nil, nil, err
	}
	var empty []string
	for _, f := range files {
		text, err := f.text(stdin)
		if err != nil {
			return nil, nil, err
		}
		// A failed command leaves an empty pipe or file. A plan of the remaining files would pass for a good one.
		if !f.found && len(bytes.TrimSpace(text)) == 0 {
			return nil, nil, fmt.Errorf("%s is empty; check that the command that wrote it did not fail", f.name())
		}
		documents, err := split(f.name(), text)
		if err != nil {
			return nil, nil, err
		}
		if len(documents) == 0 && !f.found {
			empty = append(empty, f.name()+" is empty but for comments")
		}
		if before, _, found := bytes.Cut(text, []byte("\ufffd")); found {
			line := 1 + bytes.Count(before, []byte("\n"))
			notes = append(notes, fmt.Sprintf("%s:%d: some bytes are not UTF-8, and are read as U+FFFD; save the file as UTF-8", f.name(), line))
		}
		more, err := entriesOf(documents)
		if err != nil {
			return nil, nil, err
		}
		if !f.found {
			requireAKind(more)
		}
		entries = append(entries, more...)
	}
	if len(empty) == len(files) {
		return nil, nil, errors.New(cmp.Or(strings.Join(empty, "; "), "there is no file to read"))
	}
	return entries, append(empty, notes...), nil
}

// requireAKind marks a fault if none of a file's entries has a kind, as in a chart's values.
func requireAKind(entries []*entry) {
	if len(entries) > 0 && !slices.ContainsFunc(entries, func(e *entry) bool { return e.Kind != "" || e.err != nil }) {
		entries[0].err = entries[0].errorf(nil, "this is not a Kubernetes object: it has no kind")
	}
}

func entriesOf(documents []*document) ([]*entry, error) {
	var entries []*entry
	for _, d := range documents {
		objects, err := d.objects()
		if err != nil {
			return nil, err
		}
		for _, object := range objects {
			e := &entry{document: object}
			e.role, e.err = object.classify()
			entries = append(entries, e)
		}
	}
	return entries, nil
}

func inParallel[T any](items []T, do func(int, T)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(runtime.GOMAXPROCS(0), len(items)) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(items)); i = next.Add(1) - 1 {
				do(int(i), items[i])
			}
		})
	}
	workers.Wait()
}

func (e *entry) decodeKubernetes() error {
	if err := e.checkName(); err != nil {
		return err
	}
	kind := kinds[e.Kind]
	object := kind.make()
	unknown, err := e.decode(object)
	if err != nil {
		return err
	}
	if kind.partial {
		unknown = nil
	}
	if err := e.checkObject(object); err != nil {
		return errors.Join(e.faults(unknown), err) // A misspelt field is the likely cause.
	}
	for _, field := range unknown {
		e.notes = append(e.notes, fmt.Sprintf("%s: %s (ignored)", e.at(field.Path), field.Message))
	}
	if len(e.repeated) > 0 {
		e.notes = append(e.notes, e.repeatedKey().Error()+"; the last value is used")
	}
	object.SetName(e.name())
	object.SetManagedFields(nil)
	if kind.namespaced {
		object.SetNamespace(cmp.Or(object.GetNamespace(), metav1.NamespaceDefault))
	} else {
		object.SetNamespace("")
	}
	e.objects = []metav1.Object{object}
	return nil
}

func firstErrors(entries []*entry) error {
	var lines []string
	for _, e := range entries {
		if e.err != nil {
			lines = append(lines, strings.Split(e.err.Error(), "\n")...)
		}
	}
	if len(lines) == 0 {
		return nil
	}
	return errors.New(strings.Join(capped(lines, maxErrors, "faults"), "\n"))
}

func capped(lines []string, most int, noun string) []string {
	if len(lines) <= most {
		return lines
	}
	return append(lines[:most:most], fmt.Sprintf("and %d more such %s", len(lines)-most, noun))
}

// gather collects the entries' objects and notes into the input.
func (in *Input) gather(entries []*entry) {
	type identity struct {
		kind reflect.Type
		// madeFrom is the kind of the operator's resource that a workload stands for. It is "" for any other object.
		madeFrom        string
		namespace, name string
	}
	index := make(map[identity]int, len(entries))
	var notes []string
	for _, e := range entries {
		notes = append(notes, e.notes...)
		for _, object := range e.objects {
			id := identity{kind: reflect.TypeOf(object), namespace: object.GetNamespace(), name: object.GetName()}
			if e.role == roleOperator {
				id.madeFrom = e.Kind
			}
			// Objects that have only a generateName are all distinct, so each gets a name of its own.
			for n := 2; e.Metadata.Name == "" && index[id] > 0; n++ {
				id.name = fmt.Sprintf("%s-%d", e.name(), max(n, len(in.Objects)))
				object.SetName(id.name)
			}
			in.origins[object] = e.document
			if index[id] == 0 {
				in.Objects = append(in.Objects, object)
				index[id] = len(in.Objects)
				continue
			}
			earlier := &in.Objects[index[id]-1]
			if !reflect.DeepEqual(*earlier, object) {
				notes = append(notes, fmt.Sprintf("%s replaces the one in %s", e.at(nil), in.origins[*earlier].file))
			}
			*earlier = object
		}
	}
	in.Notes = slices.Concat(in.Notes, capped(notes, maxNotes, "notes"), kindNotes(entries))
}
