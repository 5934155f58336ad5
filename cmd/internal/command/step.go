package command

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"github.com/mpiyarn/mpiyarn/conf"
	"github.com/mpiyarn/mpiyarn/launcher"
	"github.com/mpiyarn/mpiyarn/launcher/record"
	"github.com/mpiyarn/mpiyarn/mpi"
	"golang.org/x/sys/unix"
)

// stepOf describes a step, and refuses what can be seen to be wrong from here.
// The caller sets the programs' shapes.
func stepOf(v conf.Values, commands ...[]string) (s launcher.Step, err error) {
	s = launcher.Step{
		Env: v.List("env"), Mpirun: v.Text("mpirun"), Wireup: v.Text("wireup"), MpirunArgs: v.List("mpirun-arg"), Interface: v.Text("interface"),
		BindCore: v.Text("bind") == "core", BindGPU: v.Text("gpu-bind") == "rank", Torch: v.Bool("torch"), MaxRanksPerHost: v.Int("max-ranks-per-host"),
		Silence: v.Duration("silence-timeout"), Estimate: v.Duration("estimate"), Retries: v.Int("retries"),
		Label: v.Bool("label"), Fetch: v.List("fetch"), FetchLimit: v.Bytes("fetch-limit"), SendLibraries: v.Bool("send-libs"),
	}
	if family := v.Text("mpi"); family != "auto" {
		s.MPI = mpi.Family(family)
	}
	if s.Limits, err = limitsOf(v); err != nil {
		return s, err
	}
	if s.Dir, err = filepath.Abs(v.Text("chdir")); err != nil {
		return s, fmt.Errorf("find the working folder: %w", err)
	}
	if v.Has("log-pattern") {
		s.LogPattern = patternPath(v.Text("log-pattern"))
	}
	if err := addCargo(&s, v); err != nil {
		return s, err
	}
	_, elsewhere := os.Stat(s.Dir)
	for _, argv := range commands {
		p := launcher.Program{Argv: argv, Path: mpi.LookPath(argv[0], s.Dir, os.Getenv("PATH"))}
		// A program that is named from the root or by the PATH may be on the hosts alone.
		mustBeHere := strings.Contains(argv[0], "/") && !filepath.IsAbs(argv[0]) && elsewhere == nil && len(s.Send) == 0
		if err := checkProgram(argv[0], p.Path); err != nil && (mustBeHere || p.Path != "") {
			return s, err
		}
		s.Programs = append(s.Programs, p)
	}
	s.UnsentHint = unsent(&s)
	if s.SendLibraries {
		err = addLibraries(&s)
	}
	return s, cmp.Or(err, addDatasets(&s, v))
}

// patternPath makes a pattern absolute without giving a meaning to a % in the folder's name.
func patternPath(pattern string) string {
	if dir, err := os.Getwd(); err == nil && !filepath.IsAbs(pattern) {
		return filepath.Join(strings.ReplaceAll(dir, "%", "%%"), pattern)
	}
	return pattern
}

func checkProgram(name, path string) error {
	o := record.Outcome{Code: 126, Cause: record.NotRunnable}
	switch info, _ := os.Stat(path); {
	case info == nil:
		o.Code, o.Reason, o.Hint = 127, name+" was not found", "check its name; a program in this folder is ./"+filepath.Base(name)
	case info.IsDir():
		o.Reason = name + " is a folder, not a program"
	case unix.Access(path, unix.X_OK) != nil:
		o.Reason, o.Hint = name+" may not be run", "chmod +x "+name
	default:
		return nil
	}
	return launcher.Fail(o)
}

func addCargo(s *launcher.Step, v conf.Values) error {
	for _, source := range v.List("send") {
		// A path inside this folder keeps its place, so that arguments which name it still do.
		name := filepath.Clean(source)
		if !filepath.IsLocal(name) || strings.Contains(source, "://") {
			name = filepath.Base(name)
		}
		s.Send = append(s.Send, launcher.Cargo{Source: source, Name: name})
	}
	for _, given := range v.List("send-archive") {
		source, name := given, ""
		if i := strings.LastIndex(given, "#"); i >= 0 && launcher.ArchiveName(given) == "" {
			source, name = given[:i], given[i+1:]
		}
		if name = cmp.Or(name, launcher.ArchiveName(source)); launcher.ArchiveName(source) == "" || !filepath.IsLocal(name) {
			return usagef("--send-archive: %q is not an archive with a folder's name", given).Hintf("give FILE or FILE#NAME, where FILE ends in .tar, .tar.gz, .tgz, .tar.bz2 or .zip")
		}
		s.Send = append(s.Send, launcher.Cargo{Source: source, Name: name, Archive: true})
	}
	for i, c := range s.Send {
		if other := slices.IndexFunc(s.Send, func(o launcher.Cargo) bool { return o.Name == c.Name }); other != i && c.Name != "." {
			return usagef("%s and %s would both arrive as %s", s.Send[other].Source, c.Source, c.Name).Hintf("rename one of them")
		}
	}
	for i, c := range s.Send {
		if strings.Contains(c.Source, "://") {
			continue
		}
		if err := unix.Access(c.Source, unix.R_OK); err != nil {
			return usagef("cannot send %s: %v", c.Source, err)
		}
		s.Send[i].Source, _ = filepath.Abs(c.Source)
	}
	return nil
}

// namedFiles returns the arguments, or their parts after =, that name a file here.
func namedFiles(s *launcher.Step) (names []string) {
	for _, p := range s.Programs {
		for _, arg := range p.Argv[1:] {
			name := arg[strings.LastIndex(arg, "=")+1:]
			if info, err := os.Stat(mpi.LookPath("./"+name, s.Dir, "")); err == nil && info.Mode().IsRegular() && !filepath.IsAbs(name) {
				names = append(names, name)
			} else if info, err := os.Stat(name); err == nil && info.Mode().IsRegular() && strings.HasPrefix(name, s.Dir+"/") {
				names = append(names, name)
			}
		}
	}
	return names
}

func unsent(s *launcher.Step) string {
	for _, name := range namedFiles(s) {
		if !slices.ContainsFunc(s.Send, func(c launcher.Cargo) bool {
			return c.Name == "." || strings.HasPrefix(filepath.Clean(name)+"/", c.Name+"/")
		}) {
			return fmt.Sprintf("the argument %s names a file here that was not sent; if the program reads it, add --send %s", name, name)
		}
	}
	return ""
}

// hostLibrary matches what must be the host's own: the C library, and drivers.
var hostLibrary = regexp.MustCompile(`^(ld-linux|lib(c|m|mvec|dl|rt|pthread|util|resolv|anl|nsl|cuda|nvidia-[\w-]+)\.so)`)

func runHere(env []string, argv ...string) (string, error) {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Env = append(os.Environ(), env...)
	out, err := cmd.CombinedOutput()
	return string(out), err
}

func addLibraries(s *launcher.Step) error {
	var programs []string
	for _, p := range s.Programs {
		programs = append(programs, p.Path)
	}
	for _, name := range namedFiles(s) {
		programs = append(programs, mpi.LookPath("./"+name, s.Dir, ""))
	}
	for _, program := range programs {
		for _, d := range mpi.Dependencies(program, runHere) {
			if d.Path == "" {
				return usagef("%s needs %s, which is not found here", program, d.Name).Hintf("add its folder to LD_LIBRARY_PATH")
			}
			if c := (launcher.Cargo{Source: d.Path, Name: filepath.Join(launcher.LibraryFolder, d.Name)}); !hostLibrary.MatchString(d.Name) && !slices.Contains(s.Send, c) {
				s.Send = append(s.Send, c)
			}
		}
	}
	return nil
}

func addDatasets(s *launcher.Step, v conf.Values) error {
	seen := map[string]bool{}
	for _, flag := range []string{"hdfs-in", "hdfs-in-all", "hdfs-out"} {
		for _, given := range v.List(flag) {
			name, url, _ := strings.Cut(given, "=")
			mentions := func(arg string) bool { return strings.Contains(arg, "{"+name+"}") }
			switch d := (launcher.Dataset{Name: name, URL: url, Whole: flag == "hdfs-in-all"}); {
			case seen[name]:
				return usagef("--%s: the name %s is given twice", flag, name)
			case !slices.ContainsFunc(s.Programs, func(p launcher.Program) bool { return slices.ContainsFunc(p.Argv, mentions) }):
				return usagef("--%s: no argument of the program has {%s}", flag, name).Hintf("write {%s} where the program expects that path", name)
			case flag == "hdfs-out":
				s.Outputs = append(s.Outputs, d)
			default:
				s.Inputs = append(s.Inputs, d)
			}
			seen[name] = true
		}
	}
	return nil
}

// checkHere refuses, before anything is acquired, a step that this host's own programs or MPIs rule out.
func checkHere(s *launcher.Step, runsHere bool) error {
	q := mpi.Query{Family: s.MPI, Wireup: "direct", Dir: s.Dir, Getenv: os.Getenv, Run: runHere}
	for _, p := range s.Programs {
		if q.Commands = append(q.Commands, p.Argv); runsHere && len(s.Send) == 0 {
			if _, err := os.Stat(s.Dir); err != nil {
				return usagef("--chdir: %v", err)
			}
			if err := checkProgram(p.Argv[0], p.Path); err != nil {
				return err
			}
		}
	}
	// Only what the user chose is sure to be the same on the hosts.
	if s.MPI == "" && (s.Mpirun == "" || len(s.Send) > 0 || mpi.LookPath(s.Mpirun, s.Dir, os.Getenv("PATH")) == "") {
		return nil
	}
	if len(s.Send) == 0 && s.Mpirun != "" {
		q.Mpirun, q.Wireup = s.Mpirun, s.Wireup
	}
	if _, err := mpi.Find(q); err != nil && (q.Mpirun != "" || strings.Contains(err.Error(), "linked with")) {
		o := launcher.OutcomeOf(err)
		o.Cause = record.WrongMPI
		return launcher.Fail(o)
	}
	return nil
}
