name: policy_search
stop_when_solved: false
