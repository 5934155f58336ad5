// Package promises holds mpiyarn to its releases. Its tests compare the Go API with
// the released one, and open the files that released versions stored.
package promises

import (
	"fmt"
	"go/types"
	"path"
	"slices"
	"strings"
)

// API lists what other programs can rely on in the packages, one fact a line.
// A change is compatible if it leaves every line as it is.
//
// A type is called by its public name, so it may move to an internal package
// behind an alias. An interface is one line, so it cannot gain a method.
func API(packages []*types.Package) []string {
	l := lister{names: map[*types.TypeName]string{}}
	for _, object := range exported(packages) {
		named, isNamed := types.Unalias(object.Type()).(*types.Named)
		if _, isType := object.(*types.TypeName); isType && isNamed && isInternal(named.Obj()) {
			l.names[named.Obj()] = qualified(object)
		}
	}
	for _, object := range exported(packages) {
		l.object(object)
	}
	slices.Sort(l.lines)
	return l.lines
}

func exported(packages []*types.Package) []types.Object {
	var objects []types.Object
	for _, p := range packages {
		for _, name := range p.Scope().Names() {
			if object := p.Scope().Lookup(name); object.Exported() {
				objects = append(objects, object)
			}
		}
	}
	return objects
}

func isInternal(object types.Object) bool {
	return object.Pkg() != nil && strings.Contains(object.Pkg().Path(), "/internal/")
}

func qualified(object types.Object) string {
	if object.Pkg() == nil {
		return object.Name()
	}
	return path.Base(object.Pkg().Path()) + "." + object.Name()
}

type lister struct {
	names map[*types.TypeName]string // the public names of internal types
	lines []string
}

func (l *lister) add(format string, args ...any) {
	l.lines = append(l.lines, fmt.Sprintf(format, args...))
}

func (l *lister) object(object types.Object) {
	name := qualified(object)
	switch object := object.(type) {
	case *types.Const:
		l.add("%s const %s", name, l.spell(object.Type()))
		l.add("%s = %s", name, object.Val().ExactString())
	case *types.Var:
		l.add("%s var %s", name, l.spell(object.Type()))
	case *types.Func:
		l.add("%s %s", name, l.spell(object.Type()))
	case *types.TypeName:
		l.definition(name, object.Type())
	}
}

func (l *lister) definition(name string, t types.Type) {
	if types.Comparable(t) {
		l.add("%s is comparable", name)
	}
	if fields, isStruct := t.Underlying().(*types.Struct); isStruct {
		l.add("%s type struct", name)
		l.fields(name, fields)
	} else {
		l.add("%s type %s", name, l.spell(t.Underlying()))
	}
	if !types.IsInterface(t) {
		l.methods(name, "method", t)
		l.methods(name, "method of the pointer", types.NewPointer(t))
	}
}

func (l *lister) fields(owner string, fields *types.Struct) {
	for field := range fields.Fields() {
		kind := "field"
		if field.Embedded() {
			kind = "embedded field"
		}
		if field.Exported() {
			l.add("%s.%s %s %s", owner, field.Name(), kind, l.spell(field.Type()))
		}
	}
}

func (l *lister) methods(owner, kind string, receiver types.Type) {
	for method := range types.NewMethodSet(receiver).Methods() {
		if method.Obj().Exported() {
			l.add("%s.%s %s %s", owner, method.Obj().Name(), kind, l.spell(method.Type()))
		}
	}
}

// spell writes a type without aliases and without the names of parameters.
func (l *lister) spell(t types.Type) string {
	switch t := types.Unalias(t).(type) {
	case *types.Named:
		if name, ok := l.names[t.Obj()]; ok {
			return name
		}
		return qualified(t.Obj())
	case *types.Pointer:
		return "*" + l.spell(t.Elem())
	case *types.Slice:
		return "[]" + l.spell(t.Elem())
	case *types.Map:
		return "map[" + l.spell(t.Key()) + "]" + l.spell(t.Elem())
	case *types.Signature:
		parameters := l.spellAll(t.Params())
		if t.Variadic() {
			parameters += "..."
		}
		if t.Results().Len() == 0 {
			return "func(" + parameters + ")"
		}
		return "func(" + parameters + ") (" + l.spellAll(t.Results()) + ")"
	case *types.Interface:
		var methods []string
		for method := range t.Methods() {
			methods = append(methods, method.Name()+" "+l.spell(method.Type()))
		}
		return "interface{" + strings.Join(methods, "; ") + "}"
	default:
		return t.String()
	}
}

func (l *lister) spellAll(variables *types.Tuple) string {
	var all []string
	for v := range variables.Variables() {
		all = append(all, l.spell(v.Type()))
	}
	return strings.Join(all, ", ")
}
