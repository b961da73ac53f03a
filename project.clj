;; `sparse` builds the topology's jar from this. The jar holds only Python: a copy of src/.
(defproject clicktide "0.2.0"
  ;; `sparse run` looks for exactly this form, with nothing after the version.
  :dependencies [[org.apache.storm/storm-core "2.8.3"]]
  ;; With these two lines, nothing is needed from outside Maven Central.
  :managed-dependencies [[org.apache.storm/storm-clojure "2.8.3" :exclusions [org.clojars.bipinprasad/carbonite]]]
  :profiles {:base {}}
  :source-paths []
  :resource-paths ["_resources"]
  :target-path "_build"
  :jar-exclusions [#"__pycache__" #"\.egg-info"]
  :uberjar-exclusions [#"^(?!resources/)"]
  :uberjar-merge-with ^:replace {})
