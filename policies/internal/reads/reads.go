// Package reads finds which parts of its input a compiled policy can observe. The answer may name too much,
// which costs speed, but never too little, which would give wrong verdicts.
package reads

import (
	"maps"
	"slices"

	"github.com/open-policy-agent/opa/v1/ast"
)

// Tree is the observed part of a value. One that is not Whole and has no Fields observes only that the value exists.
type Tree struct {
	Name   string
	Whole  bool
	Fields []*Tree
}

// Field returns the observed part of one field, or nil if the field is not observed.
func (t *Tree) Field(name string) *Tree {
	if t == nil || t.Whole {
		return t
	}
	for _, field := range t.Fields {
		if field.Name == name {
			return field
		}
	}
	return nil
}

func (t *Tree) add(path []string) *Tree {
	for _, name := range path {
		field := t.Field(name)
		if field == nil {
			field = &Tree{Name: name}
			t.Fields = append(t.Fields, field)
		}
		t = field
	}
	return t
}

// Evaluate returns the value of a ground reference that depends on nothing but input.params, or nil.
type Evaluate func(ast.Ref) ast.Value

// Find returns what the module's rules observe. Keys that come from parameters, as in
// input.pod.labels[input.params.key], are resolved with evaluate.
func Find(compiler *ast.Compiler, module *ast.Module, evaluate Evaluate) *Tree {
	f := &finder{compiler: compiler, evaluate: evaluate, root: &Tree{}, literal: usesWith(module)}
	for _, rule := range module.Rules {
		f.seen, f.aliases, f.constants = ast.NewVarSet(), map[ast.Var][]string{}, map[ast.Var]ast.Ref{}
		f.walk(rule.Head.Reference)
		f.walk(rule)
	}
	return f.root
}

// Confined returns the names of the module's single-valued rules that depend on no part of the input but some fields.
func Confined(compiler *ast.Compiler, module *ast.Module, fields ...string) map[ast.String]bool {
	if usesWith(module) {
		return nil
	}
	names := map[ast.String]bool{}
	for _, rule := range module.Rules {
		single := rule.Head.RuleKind() == ast.SingleValue && len(rule.Head.Ref()) == 1 && len(rule.Head.Args) == 0
		if ref := module.Package.Path.Extend(rule.Head.Ref()); single && confined(compiler, ref, fields...) {
			names[ast.String(rule.Head.Ref()[0].String())] = true
		}
	}
	return names
}

// usesWith matters because "with" can replace the parameters, or object.get itself.
func usesWith(module *ast.Module) (found bool) {
	ast.WalkWiths(module, func(*ast.With) bool {
		found = true
		return true
	})
	return found
}

// finder walks one rule at a time. The compiler has put each body in evaluation order, so the first mention of a
// variable is the one that binds it.
type finder struct {
	compiler *ast.Compiler
	evaluate Evaluate
	root     *Tree
	literal  bool // only literal paths are trusted

	seen      ast.VarSet
	aliases   map[ast.Var][]string // variables bound to a path of the input
	constants map[ast.Var]ast.Ref  // variables bound to a value that the parameters fix
}

func (f *finder) walk(x any) { ast.NewGenericVisitor(f.visit).Walk(x) }

func (f *finder) visit(x any) (done bool) {
	switch x := x.(type) {
	case ast.Body:
		outer := maps.Clone(f.constants)
		for _, expr := range x {
			f.walk(expr)
		}
		f.constants = outer
		return true
	case *ast.Expr:
		return !f.literal && (f.binding(x) || f.objectGet(x))
	case ast.Ref:
		if path, _, ok := f.resolve(x); ok {
			f.root.add(path).Whole = true
			f.walk(ast.Args(x[1:]))
			return true
		}
	case ast.Var:
		f.seen.Add(x)
		if path, _, ok := f.resolve(ast.Ref{ast.NewTerm(x)}); ok {
			f.root.add(path).Whole = true
		}
	}
	return false
}

// binding handles "x = reference" for a new x, so that later uses of x say how much of the value matters.
func (f *finder) binding(expr *ast.Expr) bool {
	if expr.Negated || !expr.IsEquality() {
		return false
	}
	variable, isVar := expr.Operand(0).Value.(ast.Var)
	ref, isRef := expr.Operand(1).Value.(ast.Ref)
	if !isVar || !isRef || !variable.IsGenerated() || f.seen.Contains(variable) {
		return false
	}
	if ref.IsGround() && confined(f.compiler, ref, "params") {
		f.constants[variable] = ref
	}
	path, exact, ok := f.resolve(ref)
	if !ok || !exact {
		return false
	}
	f.seen.Add(variable)
	f.aliases[variable] = path
	f.root.add(path)
	return true
}

// objectGet handles object.get(part of the input, known key, default).
func (f *finder) objectGet(expr *ast.Expr) bool {
	if !expr.IsCall() || !expr.Operator().Equal(ast.ObjectGet.Ref()) || len(expr.Operands()) < 3 {
		return false
	}
	path, _, isInput := f.resolve(ast.Ref{expr.Operand(0)})
	key, isKnown := f.key(expr.Operand(1))
	if !isInput || !isKnown {
		return false
	}
	f.root.add(append(path, key)).Whole = true
	f.walk(ast.Args(expr.Operands()[1:]))
	return true
}

// resolve returns the longest known path of a reference into the input, and whether that is all of the reference.
func (f *finder) resolve(ref ast.Ref) (path []string, exact, ok bool) {
	head, isVar := ref[0].Value.(ast.Var)
	alias, isAlias := f.aliases[head]
	if !isVar || !isAlias && !ref[0].Equal(ast.InputRootDocument) {
		return nil, false, false
	}
	path = slices.Clone(alias)
	for _, term := range ref[1:] {
		key, known := f.key(term)
		if !known {
			return path, false, true
		}
		path = append(path, key)
	}
	return path, true, true
}

func (f *finder) key(term *ast.Term) (string, bool) {
	value := term.Value
	if variable, ok := value.(ast.Var); ok && f.constants[variable] != nil {
		value = f.evaluate(f.constants[variable])
	}
	key, ok := value.(ast.String)
	return string(key), ok
}

// confined reports whether a reference into input or data depends on nothing but some fields of the input.
func confined(compiler *ast.Compiler, ref ast.Ref, fields ...string) bool {
	visited := map[*ast.Rule]bool{}
	var within func(ast.Ref) bool
	within = func(ref ast.Ref) bool {
		if ref.HasPrefix(ast.InputRootRef) {
			return len(ref) > 1 && slices.ContainsFunc(fields, func(field string) bool { return ref[1].Value.Compare(ast.String(field)) == 0 })
		}
		all := true
		for _, rule := range compiler.GetRulesDynamicWithOpts(ref, ast.RulesOptions{}) {
			if !visited[rule] {
				visited[rule] = true
				ast.WalkRefs(rule, func(used ast.Ref) bool {
					all = all && (!isRooted(used) || within(used))
					return !all
				})
			}
		}
		return all
	}
	return isRooted(ref) && within(ref)
}

func isRooted(ref ast.Ref) bool {
	return ref.HasPrefix(ast.InputRootRef) || ref.HasPrefix(ast.DefaultRootRef)
}
