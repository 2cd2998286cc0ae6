"""Our modules' paths, as patterns, and what each is called in its publisher's file."""

from jaxlesion.backbones.variants import ResNet, Transformer

_BLOCK = r"stage./block(.)_(\d+)"
EFFICIENTNET = {
    r"stage0/stem/conv": "conv_stem",
    r"stage0/stem/bn": "bn1",
    r"stage0/block0_(\d+)/filter/bn": r"blocks.0.\1.bn1",
    r"stage0/block0_(\d+)/project/conv": r"blocks.0.\1.conv_pw",
    r"stage0/block0_(\d+)/project/bn": r"blocks.0.\1.bn2",
    rf"{_BLOCK}/unit/conv": r"blocks.\1.\2.conv",
    rf"{_BLOCK}/fuse/conv": r"blocks.\1.\2.conv_exp",
    rf"{_BLOCK}/expand/conv": r"blocks.\1.\2.conv_pw",
    rf"{_BLOCK}/filter/conv": r"blocks.\1.\2.conv_dw",
    rf"{_BLOCK}/(?:narrow|project)/conv": r"blocks.\1.\2.conv_pwl",
    rf"{_BLOCK}/(?:unit|fuse|expand)/bn": r"blocks.\1.\2.bn1",
    rf"{_BLOCK}/(?:narrow|filter)/bn": r"blocks.\1.\2.bn2",
    rf"{_BLOCK}/project/bn": r"blocks.\1.\2.bn3",
    rf"{_BLOCK}/se/(\w+)": r"blocks.\1.\2.se.conv_\3",
    r"stage4/widen/conv": "conv_head",
    r"stage4/widen/bn": "bn2",
    r"head": "classifier",
}
GOOGLENET = {
    r"stage./(conv.)/(conv|bn)": r"\1.\2",
    r"stage./(inception..)/branch1/(conv|bn)": r"\1.branch1.\2",
    r"stage./(inception..)/(branch.)_(.)/(conv|bn)": r"\1.\2.\3.\4",
    r"head": "fc",
}
CONVNEXT = {
    r"stage0/conv": "stem.0",
    r"stage0/norm": "stem.1",
    r"stage4/pooled_norm": "head.norm",
    r"head": "head.fc",
} | {
    f"stage{stage + 1}/{ours}": f"stages.{stage}.{theirs}"
    for stage in range(4)
    for ours, theirs in {
        r"norm": "downsample.0",
        r"conv": "downsample.1",
        r"block(\d+)": r"blocks.\1",
        r"block(\d+)/(conv_dw|norm)": r"blocks.\1.\2",
        r"block(\d+)/(fc.|grn)": r"blocks.\1.mlp.\2",
    }.items()
}
DARKNET19 = {r"stage./unit(\d+)/(conv|bn)": r"\2\1", r"head": "head"}
DARKNET53 = {
    r"stage0/stem/(conv|bn)": r"stem.conv1.\1",
    r"stage(.)/down/(conv|bn)": r"stages.\1.conv_down.\2",
    r"stage(.)/block(.)_(.)/(conv|bn)": r"stages.\1.blocks.\2.conv\3.\4",
    r"head": "head.fc",
}
_CELL = r"stage./(normal|reduction)_(\w+)"
NASNET = {
    r"stage0/stem/(conv|bn)": r"stem_\g<1>1",
    rf"{_CELL}/squeeze/(conv|bn)": r"\1_\3_1_\2",
    rf"{_CELL}/adjust/conv": r"adjust_conv_projection_\2",
    rf"{_CELL}/adjust/conv(.)": r"adjust_conv_\3_\2",
    rf"{_CELL}/adjust/bn": r"adjust_bn_\2",
    rf"{_CELL}/(\w+)/filter(.)": r"separable_conv_\4_\1_\3_\2.depthwise",
    rf"{_CELL}/(\w+)/mix(.)/conv": r"separable_conv_\4_\1_\3_\2.pointwise",
    rf"{_CELL}/(\w+)/mix(.)/bn": r"separable_conv_\4_bn_\1_\3_\2",
}


def resnet(variant: ResNet) -> dict[str, str]:
    pool = int(variant.pooled_shortcut)
    return {
        r"stage0/early0/conv": "conv1.0",
        r"stage0/early0/bn": "conv1.1",
        r"stage0/early1/conv": "conv1.3",
        r"stage0/early1/bn": "conv1.4",
        r"stage0/stem/conv": "conv1.6" if variant.stem[1:] else "conv1",
        r"stage0/stem/bn": "bn1",
        r"stage(.)/block(\d+)/unit(.)/(conv|bn)": r"layer\1.\2.\4\3",
        r"stage(.)/block0/shortcut/conv": rf"layer\1.0.downsample.{pool}",
        r"stage(.)/block0/shortcut/bn": rf"layer\1.0.downsample.{pool + 1}",
        r"head": "fc",
    }


def vit(variant: Transformer) -> dict[str, str]:
    inside = {"": "", r"/(norm[12])": r".\1", r"/(qkv|proj)": r".attn.\1", r"/(fc.)": r".mlp.\1"}
    return {
        r"stage0": "",
        r"stage0/patches": "patch_embed.proj",
        r"stage\d+/norm": "norm",
        r"head": "head",
    } | {
        f"stage{block + 1}{ours}": f"blocks.{block}{theirs}"
        for block in range(variant.depth)
        for ours, theirs in inside.items()
    }
