# Lists programs with their libraries, as the ranks will find them. The arguments are the working folder, whether to
# make it, the ranks' PATH and LD_LIBRARY_PATH or `-` for this host's own, MPI's prefix, its daemon, and the programs.
[ "$2" = make ] && mkdir -p -- "$1"
cd -- "$1" || { echo "@lost $1"; exit; }
search=$3 libraries=$4 prefix=$5 daemon=$6
shift 6
[ "$search" = - ] && search=$PATH
[ "$libraries" = - ] && libraries=${LD_LIBRARY_PATH-}
signature='@stat %d:%i:%s:%y:%z|%n'

describe() {
    path=$1
    case $path in */*) ;; *)
        IFS=:
        for dir in ${prefix:+$prefix/bin} $search .; do [ -f "${dir:-.}/$1" ] && path=${dir:-.}/$1 && break; done
        unset IFS
    esac
    printf '@file %s\n' "$path"
    [ -f "$path" ] && stat -L -c "$signature" -- "$path" && [ -x "$path" ] || return
    echo '@runs yes'
    listing=$(LC_ALL=C LD_LIBRARY_PATH=${prefix:+$prefix/lib${2:+:}}$2 ldd -- "$path" 2>&1)
    printf '%s\n' "$listing" | sed 's/^/@ldd /'
    printf '%s\n' "$listing" | sed -n 's/.* => \(.*\) (0x[0-9a-f]*)$/\1/p' | tr '\n' '\0' | xargs -0r stat -L -c "$signature" --
}

set -f
# The daemon starts before any variable is forwarded.
[ -n "$daemon" ] && describe "$daemon" "${LD_LIBRARY_PATH-}"
for program; do describe "$program" "$libraries"; done
