package promises

import (
	"flag"
	"go/ast"
	"go/importer"
	"go/parser"
	"go/token"
	"go/types"
	"io"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "add what is new to testdata/api.txt")

// publicPackages loads the module's importable packages from the compiler's own data.
func publicPackages(t *testing.T) []*types.Package {
	const module = "github.com/mpiyarn/mpiyarn/"
	const format = "{{.ImportPath}} {{.Export}}"
	out, err := exec.Command("go", "list", "-export", "-f", format, module+"...").Output()
	if err != nil {
		t.Fatalf("go list: %v", err)
	}
	var packages []*types.Package
	for line := range strings.Lines(string(out)) {
		path, file, _ := strings.Cut(strings.TrimSpace(line), " ")
		if strings.Contains(path, "/internal/") || strings.HasPrefix(path, module+"cmd/") {
			continue
		}
		open := func(string) (io.ReadCloser, error) { return os.Open(file) }
		p, err := importer.ForCompiler(token.NewFileSet(), "gc", open).Import(path)
		if err != nil {
			t.Fatal(err)
		}
		packages = append(packages, p)
	}
	return packages
}

// without returns the lines that are not among the others.
func without(lines, others []string) []string {
	return slices.DeleteFunc(slices.Clone(lines), func(line string) bool {
		return slices.Contains(others, line)
	})
}

// A line of api.txt is never changed or removed, and adding one is a decision.
func TestGoAPIIsAsReleased(t *testing.T) {
	text, err := os.ReadFile("testdata/api.txt")
	if err != nil {
		t.Fatal(err)
	}
	promised := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' })
	present := slices.DeleteFunc(API(publicPackages(t)), func(line string) bool {
		return strings.HasPrefix(line, "record.Version = ") // a stored format's version may rise
	})
	for _, line := range without(promised, present) {
		t.Errorf("this was promised, and is no longer so: %s", line)
	}
	added := without(present, promised)
	if *update {
		all := slices.Sorted(slices.Values(slices.Concat(promised, added)))
		err := os.WriteFile("testdata/api.txt", []byte(strings.Join(all, "\n")+"\n"), 0o644)
		if err != nil {
			t.Fatal(err)
		}
		return
	}
	for _, line := range added {
		t.Errorf("this would be promised for good; if that is meant, run with -update: %s", line)
	}
}

type importOne struct{ *types.Package }

func (i importOne) Import(string) (*types.Package, error) { return i.Package, nil }

func compile(t *testing.T, path, source string, imported *types.Package) *types.Package {
	files := token.NewFileSet()
	file, err := parser.ParseFile(files, "", "package p; "+source, 0)
	if err != nil {
		t.Fatal(err)
	}
	config := types.Config{Importer: importOne{imported}}
	p, err := config.Check(path, files, []*ast.File{file}, nil)
	if err != nil {
		t.Fatal(err)
	}
	return p
}

func TestWhichChangesBreakTheAPI(t *testing.T) {
	const plain = "type T struct{ A int }; func F(t T) {}"
	inner := compile(t, "m/internal/inner", "type Moved struct{ A int }", nil)
	for _, c := range []struct {
		name, before, after string
		breaks              bool
	}{
		{"a type moves behind an alias", plain,
			`import inner "m/internal/inner"; type T = inner.Moved; func F(inner.Moved) {}`, false},
		{"a field is added", plain, "type T struct{ A, B int }; func F(t T) {}", false},
		{"a parameter is renamed", "func F(a int) {}", "func F(b int) {}", false},
		{"a parameter changes its type", plain, "type T struct{ A int }; func F(t *T) {}", true},
		{"a result is added", "func F() {}", "func F() int { return 0 }", true},
		{"a field changes its type", plain, "type T struct{ A int64 }; func F(t T) {}", true},
		{"a struct stops being comparable", plain,
			"type T struct{ A int; b []int }; func F(t T) {}", true},
		{"an interface grows", "type I interface{ A() }", "type I interface{ A(); B() }", true},
		{"a constant changes its value", "const C = 1", "const C = 2", true},
		{"a method needs a pointer", "type T int; func (T) M() {}", "type T int; func (*T) M() {}", true},
	} {
		t.Run(c.name, func(t *testing.T) {
			before := API([]*types.Package{compile(t, "m/p", c.before, inner)})
			after := API([]*types.Package{compile(t, "m/p", c.after, inner)})
			if lost := without(before, after); (len(lost) > 0) != c.breaks {
				t.Errorf("it lost the lines %q", lost)
			}
		})
	}
}
