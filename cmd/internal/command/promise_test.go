package command

import (
	"flag"
	"go/ast"
	"go/parser"
	"go/token"
	"go/types"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/mpiyarn/mpiyarn/conf"
)

var update = flag.Bool("update", false, "add new names to testdata/promised.txt")

// exported returns a file's public names, with their methods and fields.
func exported(file *ast.File) (names []string) {
	add := func(owner string, idents ...*ast.Ident) {
		for _, ident := range idents {
			if ident.IsExported() {
				names = append(names, owner+ident.Name)
			}
		}
	}
	ast.Inspect(file, func(node ast.Node) bool {
		switch n := node.(type) {
		case *ast.FuncDecl:
			if n.Recv == nil {
				add("", n.Name)
			} else if owner := strings.TrimPrefix(types.ExprString(n.Recv.List[0].Type), "*"); ast.IsExported(owner) {
				add(owner+".", n.Name)
			}
		case *ast.ValueSpec:
			add("", n.Names...)
		case *ast.TypeSpec:
			add("", n.Name)
			ast.Inspect(n.Type, func(part ast.Node) bool {
				field, isField := part.(*ast.Field)
				if isField && n.Name.IsExported() {
					add(n.Name.Name+".", field.Names...)
				}
				return !isField
			})
		default:
			return true
		}
		return false
	})
	return names
}

// A line of promised.txt is never removed, and adding one is a decision.
func TestPromisedNames(t *testing.T) {
	var have []string
	for _, cmd := range commands() {
		have = append(have, "mpiyarn "+cmd.name)
	}
	for _, s := range conf.Settings(^conf.Scope(0)) {
		for _, name := range append(s.Aliases, s.Name) {
			have = append(have, "-"+name)
		}
	}
	err := filepath.WalkDir(root, func(path string, _ fs.DirEntry, err error) error {
		dir, _ := filepath.Rel(root, filepath.Dir(path))
		if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") || strings.Contains(dir, "internal") {
			return err
		}
		file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		for _, name := range exported(file) {
			have = append(have, dir+"."+name)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(read(t, "cmd/internal/command/testdata/promised.txt"), func(r rune) bool { return r == '\n' })
	for _, name := range promised {
		if !slices.Contains(have, name) {
			t.Errorf("%s was promised, and is gone", name)
		}
	}
	all := slices.Compact(slices.Sorted(slices.Values(append(have, promised...))))
	if *update {
		err = os.WriteFile("testdata/promised.txt", []byte(strings.Join(all, "\n")+"\n"), 0o644)
	} else if len(all) > len(promised) {
		t.Errorf("%q would be promised for good; if that is meant, run this test with -update", slices.DeleteFunc(all, func(name string) bool { return slices.Contains(promised, name) }))
	}
	if err != nil {
		t.Error(err)
	}
}
