package launcher

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/mpiyarn/mpiyarn/launcher/record"
)

// jobFiles are the output and error files of a detached job. A nil one is none.
type jobFiles struct {
	mu    sync.Mutex
	files [3]*os.File

	pipes   []*os.File
	copying sync.WaitGroup
}

// expand fills in a pattern for a file's name.
func expand(pattern string, job record.Job, step, rank int) string {
	return strings.NewReplacer("%%", "%", "%j", job.ID, "%x", strings.ReplaceAll(job.Name, "/", "_"), "%s", fmt.Sprint(step), "%r", fmt.Sprint(rank)).Replace(pattern)
}

func openJobFiles(j *job) (f *jobFiles, err error) {
	f = &jobFiles{}
	for fd, pattern := range map[int]string{1: j.spec.Output, 2: j.spec.Error} {
		if pattern == "" {
			pattern = j.spec.Output
		}
		if f.files[fd], err = createLog(expand(pattern, j.spec.Job, 0, 0), os.O_TRUNC); err != nil {
			return nil, fmt.Errorf("%w; choose another file with -o or -e", err)
		}
	}
	return f, nil
}

func (f *jobFiles) write(fd int, data []byte) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	_, err := f.files[fd].Write(data)
	return err
}

// tell writes what an attached client would have printed.
func (f *jobFiles) tell(e record.Event) {
	var text strings.Builder
	say := func(kind, words string) {
		if words != "" {
			text.WriteString("mpiyarn: " + kind + record.Printable(words) + "\n")
		}
	}
	switch {
	case f == nil:
		return
	case e.Kind == record.Noted:
		say("", e.Text)
	case e.Kind == record.Ended:
		say("error: ", e.Outcome.Reason)
		say("hint: ", e.Outcome.Hint)
	}
	if text.Len() > 0 {
		_ = f.write(2, []byte(text.String()))
	}
}

// drain waits for the last of the script's output, but not for a child that it left behind.
func (f *jobFiles) drain() {
	if f == nil {
		return
	}
	for _, pipe := range f.pipes {
		_ = pipe.SetReadDeadline(time.Now().Add(time.Second))
	}
	f.copying.Wait()
}

func (f *jobFiles) close() error {
	if f == nil {
		return nil
	}
	return errors.Join(f.files[1].Close(), f.files[2].Close())
}
