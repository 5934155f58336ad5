package pool

import "testing"

func TestBusyServersAreTold(t *testing.T) {
	const closed = "kex_exchange_identification: Connection closed by remote host Connection closed by UNKNOWN port 65535"
	for words, want := range map[string][2]bool{ // directly, and through a proxy
		"ssh_exchange_identification: read: Connection reset by peer": {true, true},
		"Connection closed by 10.0.0.1 port 22":                       {true, true},
		closed + " " + closed:                                         {true, true},
		"channel 0: open failed: connect failed " + closed:            {true, false},
		"Account expired. Connection closed by 10.0.0.1 port 22":      {false, false},
		"me@a: Permission denied (publickey).":                        {false, false},
	} {
		if got := [2]bool{dropped(words, false), dropped(words, true)}; got != want {
			t.Errorf("%s: got %v", words, got)
		}
	}
}
