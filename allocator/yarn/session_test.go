package yarn

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/mpiyarn/mpiyarn/allocator"
)

func TestNoHeadroomIsSaidOnlyWhileItLasts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := &session{}
		for i, c := range []struct {
			memoryMiB int64
			said      bool
		}{{0, false}, {0, true}, {1024, false}, {0, false}} {
			time.Sleep(surveyPeriod)
			news := allocator.News{Headroom: &allocator.Resources{MemoryMiB: c.memoryMiB}}
			s.surveyed = time.Now() // so that it calls nobody
			if s.survey(t.Context(), &news); (news.Diagnosis != "") != c.said {
				t.Errorf("at call %d it says %q", i, news.Diagnosis)
			}
		}
	})
}
