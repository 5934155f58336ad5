package launcher

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
)

func (o *output) append(path string, data []byte) (err error) {
	f := o.logs[path]
	if f == nil {
		if len(o.logs) == maxOpenLogs {
			o.closeLogs(false)
		}
		if f, err = createLog(path, 0); err != nil {
			return err
		}
		o.logs[path] = f
	}
	_, err = f.Write(data)
	return err
}

func (o *output) closeLogs(last bool) {
	for to, merger := range o.mergers {
		if last {
			o.deliver(to, merger.End())
		}
	}
	for _, f := range o.logs {
		o.launch.job.diskFault("the ranks' output", f.Close())
	}
	clear(o.logs)
}

// createLogs makes the step's files before its ranks start. Later attempts add to them.
func (o *output) createLogs() error {
	flag, made := 0, map[string]bool{stdout: true, stderr: true}
	if o.launch.attempt == 1 && o.launch.step.LogPattern != "" {
		flag = os.O_TRUNC
	}
	for rank := range o.launch.seats {
		if path := o.destination(rank, 1); !made[path] {
			made[path] = true
			f, err := createLog(path, flag)
			if err != nil {
				return fmt.Errorf("%w; choose another place with --log-pattern", err)
			}
			f.Close()
		}
	}
	return nil
}

func createLog(path string, flag int) (*os.File, error) {
	f, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND|flag, 0o666)
	if errors.Is(err, os.ErrNotExist) {
		if err = os.MkdirAll(filepath.Dir(path), 0o777); err == nil {
			f, err = os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_APPEND|flag, 0o666)
		}
	}
	return f, err
}
